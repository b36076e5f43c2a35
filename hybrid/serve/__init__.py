"""The speech recognition server: Vosk's WebSocket protocol and OpenAI's transcription API."""
