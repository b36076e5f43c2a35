"""The public `Recognizer`: transcription, streaming, long-audio alignment and subtitles."""
