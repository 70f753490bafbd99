"""A directory in the layout of AMI's download, with tones for its headsets."""

import soundfile

from causalturn.core.samples import SAMPLE_RATE
from tests.support.tones import synthesize_tones

MEETINGS = {"train": "ES2002a", "dev": "ES2011a", "test": "ES2004a"}
TURN = "red and 0.5 green blue the gold red green blue gold 3 "


def write_ami(directory, turn_count=20):
    """Write one meeting for each split, with two speakers, and return `directory`."""
    annotations = directory / "ami_public_manual_1.6.2"
    for part in ("corpusResources", "words", "segments"):
        (annotations / part).mkdir(parents=True)
    meetings_xml = ""
    for number, meeting in enumerate(MEETINGS.values()):
        (directory / "wav_db" / meeting / "audio").mkdir(parents=True)
        speakers = ""
        for channel, agent in enumerate("AB"):
            audio, words = synthesize_tones(
                f"{1 + channel} {TURN * turn_count} {1 - channel}", seed=2 * number + channel
            )
            soundfile.write(
                directory / "wav_db" / meeting / "audio" / f"{meeting}.Headset-{channel}.wav", audio, SAMPLE_RATE
            )
            speakers += f'<speaker nxt_agent="{agent}" channel="{channel}" global_name="F{meeting}{agent}"/>'
            elements = ""
            for index, word in enumerate(words):
                elements += f'<w starttime="{word["start"]}" endtime="{word["end"]}">{word["word"]}</w>'
                if index % 10 == 9:
                    elements += f'<w starttime="{word["end"]}" endtime="{word["end"]}" punc="true">.</w>'
            (annotations / "words" / f"{meeting}.{agent}.words.xml").write_text(f"<root>{elements}</root>")
            segment = f'<segment transcriber_start="0" transcriber_end="{len(audio) / SAMPLE_RATE}"/>'
            (annotations / "segments" / f"{meeting}.{agent}.segments.xml").write_text(f"<root>{segment}</root>")
        meetings_xml += f'<meeting observation="{meeting}">{speakers}</meeting>'
    (annotations / "corpusResources" / "meetings.xml").write_text(f"<root>{meetings_xml}</root>")
    return directory
