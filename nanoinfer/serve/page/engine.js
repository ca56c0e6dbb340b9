// The view of one engine. It keeps what a single picture from /live does not have: the earlier
// steps, which requests are ours, and the counts of tokens from which the rate is worked out.

import { drawBlocks } from "./blocks.js";
import { byId, copyOf, duration, element, groupOf, letterOf } from "./dom.js";
import { drawTimeline, MOST_STEPS } from "./timeline.js";

const MOST_LISTED = 40, RATE_MILLISECONDS = 1500;

export function newView(title) {
  const root = copyOf("engine");
  root.querySelector(".replica").textContent = title;
  byId("engines").append(root);
  return { root, steps: [], mine: new Set(), counts: [], lastIds: [], forgotten: new Set(), preempted: new Set() };
}

export function drawEngine(view, engine, { ttft, tpot }) {
  const part = (selector) => view.root.querySelector(selector);
  for (const step of engine.steps) noteWhoWaitsAgain(view, step);
  view.steps = [...view.steps, ...stepsToShow(view, engine)].slice(-MOST_STEPS);
  for (const number of Object.keys(engine.mine)) view.mine.add(Number(number));

  part(".num-running").textContent = engine.running.length;
  part(".num-waiting").textContent = engine.waiting.length;
  part(".preemptions").textContent = engine.preemptions;
  part(".rate").textContent = rate(view, engine.generated);
  part(".ttft").textContent = duration(ttft);
  part(".tpot").textContent = duration(tpot);
  drawTimeline(part(".timeline"), part(".span"), view.steps, view.mine);
  drawBlocks(part(".blocks"), part(".usage"), engine, view.mine);
  for (const list of ["running", "waiting"]) {
    part(`.${list}`).replaceChildren(...engine[list].slice(0, MOST_LISTED).map((request) => line(request, view.mine)));
  }
}

// A request may still be waiting when the step that preempted it has scrolled off the timeline.
function noteWhoWaitsAgain(view, step) {
  step.waitingAgain = step.waiting.filter((id) => view.preempted.has(id) || step.preempted.includes(id));
  view.preempted = new Set(step.waitingAgain);
}

// After the timeline is cleared, leave out the steps that only finished what ran before that.
function stepsToShow(view, engine) {
  view.lastIds = [...engine.running, ...engine.waiting].map((request) => request.id);
  for (const id of view.lastIds) view.forgotten.delete(id);
  return engine.steps.filter((step) => step.batch.some(([id]) => !view.forgotten.has(id)));
}

// While the server does not answer, the last picture stays, but its figures are no longer current.
export function blankFigures(view) {
  for (const figure of view.root.querySelectorAll("dd")) figure.textContent = "–";
}

function rate(view, generated) {
  const now = performance.now();
  view.counts = [...view.counts.filter(({ time }) => now - time < RATE_MILLISECONDS), { time: now, generated }];
  const [oldest] = view.counts;
  return now > oldest.time ? Math.round((1000 * (generated - oldest.generated)) / (now - oldest.time)) : 0;
}

function line(request, mine) {
  const made = request.tokens - request.prompt_tokens;
  const item = element("li", mine.has(groupOf(request.id)) ? "mine" : "other");
  item.append(element("b", "", letterOf(request.id)), `${activityOf(request, made)}: ${request.prompt_tokens} + ${made} tokens`);
  return item;
}

function activityOf(request, made) {
  if (request.blocks.length === 0) return made ? "preempted" : "new";
  if (made === 0) return "prefill";
  return request.tokens - request.computed > 1 ? "recompute" : "decode";
}
