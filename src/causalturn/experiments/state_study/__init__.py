"""A comparison of the four state policies on RNN-Ts with given turns, after Chattopadhyay, Erdmann and Ostendorf."""
