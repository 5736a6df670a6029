// Loops a weighted sum of tracks. All tracks always play in sync, so a switch only changes gains.

const FADE_TIME_CONSTANT_S = 0.004;

class Player {
  #context;
  #tracks;
  #weights;
  #voices = []; // One { source, gainNode } for each track while playing.
  #startTime = 0;
  #startPosition = 0;

  /** `tracks` are AudioBuffers of one shape. */
  constructor(tracks) {
    this.#tracks = tracks;
    this.duration = tracks[0].duration;
    /** The start and the end of the loop, in seconds. Changes apply from the next `seek`. */
    this.loop = [0, this.duration];
  }

  get isPlaying() {
    return this.#voices.length > 0;
  }

  /** Seconds from the start of the tracks. */
  get position() {
    if (!this.isPlaying) return this.#startPosition;
    const [start, end] = this.loop;
    const elapsed = Math.max(this.#context.currentTime - this.#startTime, 0);
    return start + ((this.#startPosition - start + elapsed) % (end - start));
  }

  setWeights(weights) {
    this.#weights = weights;
    const time = this.#context?.currentTime;
    this.#voices.forEach(({ gainNode }, index) => {
      // A fade that began before the start would be overridden by the fade-in.
      const fadeTime = Math.max(time, this.#startTime);
      gainNode.gain.setTargetAtTime(weights[index], fadeTime, FADE_TIME_CONSTANT_S);
    });
  }

  play() {
    const { sampleRate } = this.#tracks[0];
    this.#context ??= new AudioContext({ sampleRate });
    this.#context.resume();
    // On iOS, this keeps the ringer switch from muting the page.
    if (navigator.audioSession) navigator.audioSession.type = "playback";
    // Times between two samples would make the sources interpolate, which attenuates the treble.
    const roundToSample = seconds => Math.round(seconds * sampleRate) / sampleRate;
    const [loopStart, loopEnd] = this.loop.map(roundToSample);
    this.#startTime = roundToSample(this.#context.currentTime + 0.03);
    this.#voices = this.#tracks.map((buffer, index) => {
      const source = new AudioBufferSourceNode(this.#context, { buffer, loop: true, loopStart, loopEnd });
      const gainNode = new GainNode(this.#context, { gain: 0 });
      gainNode.gain.setTargetAtTime(this.#weights[index], this.#startTime, FADE_TIME_CONSTANT_S);
      source.connect(gainNode).connect(this.#context.destination);
      source.start(this.#startTime, roundToSample(this.#startPosition));
      return { source, gainNode };
    });
  }

  pause() {
    this.#startPosition = this.position;
    for (const { source, gainNode } of this.#voices.splice(0)) {
      const time = Math.max(this.#context.currentTime, this.#startTime);
      gainNode.gain.setTargetAtTime(0, time, FADE_TIME_CONSTANT_S);
      source.onended = () => gainNode.disconnect();
      source.stop(time + 10 * FADE_TIME_CONSTANT_S);
    }
  }

  /** Moves to `position`, or to the start of the loop if `position` is outside it. */
  seek(position) {
    const wasPlaying = this.isPlaying;
    this.pause();
    this.#startPosition = position >= this.loop[0] && position < this.loop[1] ? position : this.loop[0];
    if (wasPlaying) this.play();
  }
}
