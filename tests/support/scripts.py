from causalturn.core.timeline import Timeline, Word


def parse_timeline(script):
    """Build a timeline from a script in which each word lasts 0.3 s and each number is seconds of silence."""
    words, time = [], 0.0
    for item in script.split():
        if item[0].isdigit():
            time += float(item)
        else:
            words.append(Word(item, time, time + 0.3))
            time += 0.3
    return Timeline("id", "speaker", time, tuple(words))
