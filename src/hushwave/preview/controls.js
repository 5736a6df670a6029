// Connects the page's controls to the player, the spectrograms and the command line.

const DESCRIPTIONS = {
  original: "The recording as it is.",
  enhanced: "The result of the settings below.",
  removed: "What the settings take out. You should hear no clear words.",
};
const MIN_DRAG_PIXELS = 8;
const SEEK_STEP_S = 2;

const getElement = id => document.getElementById(id);
const data = JSON.parse(getElement("data").textContent);
const [plot, attenuationSlider, dereverbSlider] = ["plot", "attenuation", "dereverb"].map(getElement);
const signalInputs = [...document.getElementsByName("signal")];
const createSpan = textContent => Object.assign(document.createElement("span"), { textContent });
const formatPercent = fraction => `${100 * fraction}%`;

async function decodeTrack(base64) {
  // Browsers must support 8 to 96 kHz, and resample other rates as they decode.
  const context = new OfflineAudioContext(1, 1, Math.min(Math.max(data.rate, 8000), 96000));
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  return context.decodeAudioData(bytes.buffer);
}

/** Formats a position in the excerpt as the time in the whole file, `[H:]M:SS`. */
function formatTime(position, decimals = 0) {
  const time = Number((data.start_s + position).toFixed(decimals));
  const seconds = (time % 60).toFixed(decimals).padStart(decimals ? 3 + decimals : 2, "0");
  const minutes = Math.floor(time / 60) % 60, hours = Math.floor(time / 3600);
  return `${hours ? `${hours}:${String(minutes).padStart(2, "0")}` : minutes}:${seconds}`;
}

function readSettings() {
  const isUnlimited = attenuationSlider.value === attenuationSlider.max;
  return {
    signal: signalInputs.find(input => input.checked).value,
    limitDb: isUnlimited ? Infinity : attenuationSlider.valueAsNumber,
    dereverb: dereverbSlider.valueAsNumber / 100,
  };
}

/** Returns each signal's weights for the tracks (original, denoised, denoised and dereverberated). */
function computeWeights({ limitDb, dereverb }) {
  const dry = 10 ** (-limitDb / 20);
  const enhanced = [dry, (1 - dry) * (1 - dereverb), (1 - dry) * dereverb];
  return { original: [1, 0, 0], enhanced, removed: [1 - dry, -enhanced[1], -enhanced[2]] };
}

function showCommand({ limitDb, dereverb }) {
  const command = getElement("command");
  const appendOption = textContent => command.append(" ", createSpan(textContent));
  command.textContent = data.command;
  if (limitDb < Infinity) appendOption(`--max-attenuation ${limitDb}`);
  if (dereverb) appendOption(`--dereverb ${dereverb}`);
  getElement("copy").textContent = "Copy";
}

/** Returns the energy of the weighted sum of the tracks, over blocks of `[start, end]` samples. */
function measureEnergy(weights, blocks) {
  let energy = 0;
  for (let channel = 0; channel < tracks[0].numberOfChannels; channel++) {
    const [a, b, c] = tracks.map(track => track.getChannelData(channel));
    for (const [start, end] of blocks) {
      for (let index = start; index < end; index++) {
        energy += (weights[0] * a[index] + weights[1] * b[index] + weights[2] * c[index]) ** 2;
      }
    }
  }
  return energy;
}

/** Returns the quietest tenth of the original's 100 ms blocks, apart from digital silence. */
function findQuietestBlocks() {
  const size = Math.round(tracks[0].sampleRate / 10);
  const blocks = Array.from({ length: Math.floor(tracks[0].length / size) }, (_, index) => {
    const range = [index * size, (index + 1) * size];
    return { range, energy: measureEnergy([1, 0, 0], [range]) };
  }).filter(({ energy }) => energy > 0);
  blocks.sort((a, b) => a.energy - b.energy);
  return blocks.slice(0, Math.ceil(blocks.length / 10)).map(({ range }) => range);
}

function showSliderValue(slider, text) {
  document.querySelector(`output[for=${slider.id}]`).value = slider.ariaValueText = text;
}

function applySignal() {
  const settings = readSettings();
  player.setWeights(computeWeights(settings)[settings.signal].map(weight => weight * data.scale));
  const source = signalInputs.find(input => input.checked).nextElementSibling;
  const canvas = Object.assign(getElement("spectrogram"), { width: source.width, height: source.height });
  canvas.getContext("2d").drawImage(source, 0, 0);
  getElement("description").textContent = DESCRIPTIONS[settings.signal];
}

function applySettings() {
  const settings = readSettings(), weights = computeWeights(settings);
  for (const input of signalInputs) spectrogram.draw(input.nextElementSibling, weights[input.value]);
  const { limitDb, dereverb } = settings;
  showSliderValue(attenuationSlider, limitDb === Infinity ? "Full" : limitDb ? `Up to ${limitDb} dB` : "Off");
  showSliderValue(dereverbSlider, dereverb ? `${dereverbSlider.value}%` : "Off");
  showCommand(settings);
  const [before, after] = [weights.original, weights.enhanced].map(mix => measureEnergy(mix, quietestBlocks));
  const reductionDb = Math.min(Math.round(10 * Math.log10(before / after)), 60);
  getElement("background-level").textContent = before
    ? `The quietest moments drop by ${reductionDb} dB${reductionDb === 60 ? " or more" : ""}.`
    : "This excerpt is silent.";
  applySignal();
}

function drawAxes() {
  const createTick = (textContent, side, fraction) => {
    const tick = createSpan(textContent);
    tick.style[side] = formatPercent(fraction);
    return tick;
  };
  const frequencyTicks = [250, 1000, 3000, 8000, 16000, 32000]
    .map(hz => [hz < 1000 ? `${hz} Hz` : `${hz / 1000} kHz`, getAxisPosition(hz, tracks[0].sampleRate)])
    .filter(([, fraction]) => fraction < 0.95);
  getElement("frequency-axis").replaceChildren(
    ...frequencyTicks.map(([text, fraction]) => createTick(text, "bottom", fraction)),
  );
  const pixelsPerSecond = plot.clientWidth / player.duration;
  const step = [1, 2, 5, 10, 15, 30].find(seconds => seconds * pixelsPerSecond >= 60) ?? 60;
  const timeTicks = [];
  let position = Math.ceil(data.start_s / step) * step - data.start_s;
  for (; (player.duration - position) * pixelsPerSecond > 45; position += step) {
    timeTicks.push(createTick(formatTime(position), "left", position / player.duration));
  }
  getElement("time-axis").replaceChildren(...timeTicks);
}

let animationFrame;
function showPosition() {
  getElement("playhead").style.left = formatPercent(player.position / player.duration);
  getElement("time").textContent = `${formatTime(player.position, 1)} / ${formatTime(player.duration, 1)}`;
  getElement("play").textContent = player.isPlaying ? "Pause" : "Play";
  cancelAnimationFrame(animationFrame);
  if (player.isPlaying) animationFrame = requestAnimationFrame(showPosition);
}

function showLoopRegion([start, end]) {
  const region = getElement("loop-region");
  region.hidden = start === 0 && end === player.duration;
  region.style.left = formatPercent(start / player.duration);
  region.style.width = formatPercent((end - start) / player.duration);
}

function setLoop(loop, position) {
  player.loop = loop;
  player.seek(position);
  showLoopRegion(loop);
  getElement("clear-loop").hidden = getElement("loop-region").hidden;
  showPosition();
}

function togglePlayback() {
  if (player.isPlaying) player.pause();
  else player.play();
  showPosition();
}

/** A click seeks, and clears a loop that does not contain it. A drag sets the loop. */
function handlePointerDown(downEvent) {
  if (downEvent.button !== 0 || downEvent.target.matches("button")) return;
  const getPosition = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    return Math.min(Math.max((clientX - left) / width, 0), 1) * player.duration;
  };
  const isDrag = event => Math.abs(event.clientX - downEvent.clientX) >= MIN_DRAG_PIXELS;
  const getRange = event => [getPosition(downEvent), getPosition(event)].sort((a, b) => a - b);
  plot.setPointerCapture(downEvent.pointerId);
  plot.onpointermove = event => showLoopRegion(isDrag(event) ? getRange(event) : player.loop);
  plot.onpointerup = event => {
    const [start, end] = getRange(event);
    const isInLoop = start >= player.loop[0] && start < player.loop[1];
    if (isDrag(event) && end > start) setLoop([start, end], start);
    else setLoop(isInLoop ? player.loop : [0, player.duration], start);
  };
  plot.onlostpointercapture = () => {
    plot.onpointermove = plot.onpointerup = null;
    showLoopRegion(player.loop);
  };
}

function handleKeyDown(event) {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (["1", "2", "3"].includes(event.key)) signalInputs[event.key - 1].click();
  else if (event.key === " " && !event.target.matches("button")) togglePlayback();
  else if (direction && !event.target.matches("input")) {
    setLoop(player.loop, player.position + direction * SEEK_STEP_S);
  } else return;
  event.preventDefault();
}

async function copyCommand() {
  try {
    await navigator.clipboard.writeText(getElement("command").textContent);
    getElement("copy").textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(getElement("command")); // The clipboard needs a secure origin.
  }
}

const tracks = await Promise.all(data.tracks.map(decodeTrack)).catch(error => {
  getElement("description").textContent = `This browser cannot decode the audio: ${error.message}`;
  throw error;
});
if (tracks.length < 3) {
  tracks.push(tracks[1]);
  dereverbSlider.disabled = true;
  getElement("dereverb-hint").textContent = "This model does not remove reverb; studio does.";
}
const player = new Player(tracks);
const spectrogram = new Spectrogram(tracks);
const quietestBlocks = findQuietestBlocks();

for (const input of signalInputs) input.onchange = applySignal;
attenuationSlider.oninput = dereverbSlider.oninput = applySettings;
plot.onpointerdown = handlePointerDown;
document.onkeydown = handleKeyDown;
getElement("play").onclick = togglePlayback;
getElement("copy").onclick = copyCommand;
getElement("clear-loop").onclick = () => setLoop([0, player.duration], player.position);
new ResizeObserver(drawAxes).observe(plot);
applySettings();
showPosition();
getElement("play").disabled = false;
