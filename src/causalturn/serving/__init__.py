"""A websocket server that implements Deepgram's Flux protocol."""
