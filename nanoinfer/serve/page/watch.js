// Polling /live, drawing each picture, and marking it as stale when the server stops answering.

import { labelAnswers, latestMedian } from "./answers.js";
import { callForJson } from "./api.js";
import { byId } from "./dom.js";
import { blankFigures, drawEngine, newView } from "./engine.js";

const POLL_MILLISECONDS = 100, IDLE_POLL_MILLISECONDS = 300, PATIENCE_MILLISECONDS = 5000;

export class Watcher {
  views = []; // one for each engine
  cursors = [];
  blockSize = 16;
  drawnAt = new Date();

  constructor(sent) {
    this.sent = sent;
  }

  async keepWatching() {
    let isBusy = false;
    // /live is answered between two steps, so a late answer may only mean that a step is long.
    const late = setTimeout(() => this.markStale("The server is slow to answer."), PATIENCE_MILLISECONDS);
    try {
      if (!document.hidden) isBusy = await this.poll(); // the engine records steps only while polled
    } catch (error) {
      this.markStale(error.message);
    }
    clearTimeout(late);
    setTimeout(() => this.keepWatching(), isBusy ? POLL_MILLISECONDS : IDLE_POLL_MILLISECONDS);
  }

  // Draw the engines, and return whether any has work to do.
  async poll() {
    const sent = [...this.sent]; // the answer refers to places in this list, which may change meanwhile
    const { engines, paused } = await callForJson(`live?mine=${sent.map(({ id }) => id)}&seen=${this.cursors}`);
    this.cursors = engines.map((engine) => engine.cursor);
    this.matchViewsTo(engines);
    const latency = { ttft: latestMedian(sent, "ttft"), tpot: latestMedian(sent, "tpot") };
    engines.forEach((engine, index) => {
      labelAnswers(sent, engine.mine, engines.length > 1 ? index + 1 : "");
      drawEngine(this.views[index], engine, latency);
      this.blockSize = engine.block_size;
    });
    this.drawnAt = new Date();
    showState(paused ? "paused" : "live", engines.length ? "" : "No replica is up.");
    return engines.some((engine) => engine.running.length + engine.waiting.length > 0);
  }

  // A cursor begins with the id of its log. After a restart that is new, and the old steps must go.
  matchViewsTo(engines) {
    const logs = String(this.cursors.map((cursor) => cursor.split(".")[0]));
    if (logs === this.logs) return;
    this.logs = logs;
    byId("engines").replaceChildren();
    this.views = engines.map((_, index) => newView(engines.length > 1 ? `Replica ${index + 1}` : ""));
  }

  // Forget the steps so far. The last few of an ended request may still arrive: see engine.js.
  startAfresh() {
    for (const view of this.views) Object.assign(view, { steps: [], forgotten: new Set(view.lastIds) });
  }

  markStale(cause) {
    this.views.forEach(blankFigures);
    showState("stale", `${cause} This picture is from ${this.drawnAt.toLocaleTimeString()}.`);
  }
}

// The state is "live", "paused" or "stale". The style sheet and controls.js read it from the body.
export function showState(state, message) {
  document.body.className = byId("state").textContent = state;
  byId("pause").textContent = state === "paused" ? "Resume" : "Pause";
  if (byId("status").textContent !== message) byId("status").textContent = message; // it is read aloud
}
