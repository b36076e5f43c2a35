// An audio worklet that converts microphone input to 16-bit PCM and posts it in chunks of 0.1 s.
registerProcessor("capture", class CaptureProcessor extends AudioWorkletProcessor {
  buffer = new Int16Array(Math.round(sampleRate / 10));
  sampleCount = 0;

  process(inputs) {
    const samples = inputs[0][0] ?? []; // an input has no channels while it is disconnected
    for (const sample of samples) {
      this.buffer[this.sampleCount++] = 32767 * Math.max(-1, Math.min(1, sample));
      if (this.sampleCount === this.buffer.length) {
        this.port.postMessage(this.buffer);
        this.sampleCount = 0;
      }
    }
    return true;
  }
});
