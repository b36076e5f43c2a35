// The demo page: transcribes an uploaded file over HTTP, or the microphone over a WebSocket.
const NORMAL_CLOSE_CODE = 1000;

const tokenInput = document.getElementById("token");
const phrasesInput = document.getElementById("phrases");
const fileInput = document.getElementById("file");
const microphoneButton = document.getElementById("microphone");
const statusElement = document.getElementById("status");
const finalResultElement = document.getElementById("final");
const partialResultElement = document.getElementById("partial");

let stopStreaming = null; // a function while the microphone is streaming

function showStatus(message) {
  statusElement.textContent = message;
  statusElement.classList.remove("error");
}

function showError(message) {
  statusElement.textContent = message;
  statusElement.classList.add("error");
}

function clearTranscript() {
  finalResultElement.textContent = "";
  partialResultElement.textContent = "";
}

function getBiasingConfig() {
  return { phrases: phrasesInput.value.split("\n").filter(line => line.trim()) };
}

// Sends an authenticated request and returns its JSON body. Throws if the body is an error.
async function fetchJson(path, options = {}) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${tokenInput.value}` } });
  const body = await response.json();
  if (body.error) throw new Error(body.error.message);
  return body;
}

async function transcribeFile() {
  const file = fileInput.files[0];
  clearTranscript();
  showStatus(`Transcribing ${file.name}…`);
  const body = new FormData();
  body.set("config", JSON.stringify(getBiasingConfig()));
  body.set("file", file);
  fileInput.value = ""; // so that selecting the same file again fires a change event
  const result = await fetchJson("/v1/audio/transcriptions", { method: "POST", body });
  finalResultElement.textContent = result.text;
  showStatus("Done.");
}

// Streams the microphone to the server. Resolves when the WebSocket has opened or closed.
async function startStreaming() {
  const biasingConfig = getBiasingConfig();
  clearTranscript();
  showStatus("Starting…");
  if (!navigator.mediaDevices) throw new Error("Microphone access requires localhost or HTTPS.");
  await fetchJson("/v1/models"); // validates the token: browsers hide the status of a failed WebSocket handshake
  const audioConstraints = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
  const mediaStream = await navigator.mediaDevices.getUserMedia({ audio: audioConstraints });
  const audioContext = new AudioContext();
  await audioContext.audioWorklet.addModule("/capture.js");
  const captureNode = new AudioWorkletNode(audioContext, "capture", {
    numberOfOutputs: 0,
    channelCount: 1,
    channelCountMode: "explicit",
  });
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/?token=${encodeURIComponent(tokenInput.value)}`);

  function releaseMicrophone() {
    captureNode.port.onmessage = null;
    stopStreaming = null;
    mediaStream.getTracks().forEach(track => track.stop());
    if (audioContext.state !== "closed") audioContext.close();
    microphoneButton.textContent = "Start the microphone";
  }

  socket.onopen = () => {
    socket.send(JSON.stringify({ config: { ...biasingConfig, sample_rate: audioContext.sampleRate } }));
    captureNode.port.onmessage = event => socket.send(event.data);
    audioContext.createMediaStreamSource(mediaStream).connect(captureNode);
    stopStreaming = () => {
      releaseMicrophone();
      socket.send('{"eof": 1}');
    };
    microphoneButton.textContent = "Stop";
    showStatus("Listening…");
  };
  socket.onmessage = event => {
    const reply = JSON.parse(event.data);
    if (reply.error) showError(reply.error);
    if (reply.text) finalResultElement.append(`${reply.text}\n`);
    partialResultElement.textContent = reply.partial ?? "";
  };
  socket.onclose = event => {
    releaseMicrophone();
    if (statusElement.classList.contains("error")) return; // keep the server's error message visible
    if (event.code === NORMAL_CLOSE_CODE) showStatus("Done.");
    else showError("The connection was lost.");
  };
  await new Promise(resolve => {
    socket.addEventListener("open", resolve);
    socket.addEventListener("close", resolve);
  });
}

fileInput.onchange = () => {
  if (fileInput.files.length) transcribeFile().catch(error => showError(error.message));
};
microphoneButton.onclick = async () => {
  microphoneButton.disabled = true;
  if (stopStreaming) stopStreaming();
  else await startStreaming().catch(error => showError(error.message));
  microphoneButton.disabled = false;
};
