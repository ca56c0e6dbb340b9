// Scenes: real requests, chosen to demonstrate one idea of the engine. They are plain completions,
// so they work with any model. Each wave of prompts is one HTTP request.

import { newAnswer, stream } from "./answers.js";
import { byId, element, showError } from "./dom.js";

const OPENINGS = [
  "The lighthouse keeper opened the door and", "To bake good bread, you must first",
  "The moon has no air, so", "My favourite thing about trains is",
  "A computer stores a number by", "Long ago, in a city under the sea,",
  "The best way to learn a language is", "Bees find their way home by",
  "When the rain finally stopped,", "A river changes its course when",
  "The oldest tree in the forest", "Every good map needs",
];
const GUIDE =
  "The Harbour Museum stands on the north pier. It opens at nine in the morning and closes at five, " +
  "on every day except Monday. A ticket costs six pounds, and children enter for free. The ground " +
  "floor shows fishing boats, nets and old charts. The first floor tells the story of the great " +
  "storm of 1881. The cafe on the roof serves soup, tea and lemon cake. Dogs may come in if they are " +
  "on a lead. Bus 12 from the station stops at the door, and bicycles can be left in the yard.";
const QUESTIONS = ["When does it open?", "What does a ticket cost?", "What does the cafe serve?", "Which bus goes there?", "Can I bring my dog?"];
const TOKENS_BETWEEN_WAVES = 8;

const SCENES = [
  {
    title: "A burst",
    lesson: "Twelve requests arrive in three waves. Each joins the running batch at the next step, and leaves as soon as it ends.",
    chapter: ["Chapter 6, Continuous batching", "06_continuous_batching.md"],
    waves: () => [OPENINGS.slice(0, 3), OPENINGS.slice(3, 8), OPENINGS.slice(8)],
    settings: { max_tokens: 80, min_tokens: 30, stop: "." },
  },
  {
    title: "A shared prefix",
    lesson: "Five prompts begin with the same guide. The first computes it. The others share its blocks, and prefill only their own question.",
    chapter: ["Chapter 8, Sharing blocks", "08_sharing_blocks.md"],
    waves() {
      // The number makes the prefix new, or the first prompt would find it cached from the last play.
      const guide = `Leaflet ${Date.now() % 100000}. ${GUIDE}`;
      const prompts = QUESTIONS.map((question) => `${guide}\nQuestion: ${question}\nAnswer:`);
      return [prompts.slice(0, 1), prompts.slice(1, 3), prompts.slice(3)];
    },
    settings: { max_tokens: 64, ignore_eos: true, temperature: 0 },
  },
  {
    title: "Too few blocks",
    lesson: "Six requests outgrow a tiny cache. The youngest is preempted: it gives up its blocks, waits, and is computed again later.",
    chapter: ["Chapter 7, Scheduling", "07_scheduling.md"],
    waves: () => [OPENINGS.slice(0, 6)],
    settings: { max_tokens: 90, ignore_eos: true },
    cacheTokens: 320,
  },
];

// `watcher` is the one from watch.js, which knows the block size and holds the timelines.
export function setUpScenes(sent, setup, control, watcher) {
  const buttons = SCENES.map((scene) => element("button", "", scene.title));
  let stopper = null;
  SCENES.forEach((scene, index) => {
    buttons[index].onclick = async () => {
      if (stopper) return stopper.abort(); // a second click stops the scene
      stopper = new AbortController();
      markPlaying(buttons, buttons[index]);
      showLesson(scene, setup.chapters);
      showError("");
      await play(scene, sent, control, watcher, stopper.signal).catch((error) => showError(error.message));
      markPlaying(buttons, null);
      stopper = null;
    };
  });
  byId("scenes").append(...buttons);
  byId("clear").addEventListener("click", () => {
    stopper?.abort();
    byId("lesson").hidden = true;
  });
}

async function play(scene, sent, control, watcher, signal) {
  if (scene.cacheTokens) await control("limit_blocks", { blocks: Math.ceil(scene.cacheTokens / watcher.blockSize) });
  watcher.startAfresh();
  try {
    await sendWaves(scene, sent, signal);
  } finally {
    if (scene.cacheTokens) await control("restore_blocks");
  }
}

// A wave follows the last after some tokens and not after some time, so a scene can be stepped.
async function sendWaves(scene, sent, signal) {
  const place = element("section", "scene"), streams = [];
  place.append(element("b", "", scene.title));
  byId("answers").append(place);
  for (const prompts of scene.waves()) {
    const answers = prompts.map((prompt) => newAnswer(place, prompt.replace(/^.*\nQuestion:/, "…")));
    const body = { prompt: prompts, temperature: 0.7, top_k: 50, ...scene.settings };
    await new Promise((sendNextWave) => {
      const onChunk = () => answers[0].tokens >= TOKENS_BETWEEN_WAVES && sendNextWave();
      const streaming = stream(sent, "v1/completions", body, answers, signal, onChunk);
      streams.push(streaming.catch((error) => showError(error.message)).then(sendNextWave));
    });
    if (signal.aborted || place.querySelector(".failed")) break;
  }
  await Promise.all(streams);
}

function markPlaying(buttons, playing) {
  for (const button of buttons) {
    button.disabled = playing !== null && button !== playing;
    button.ariaPressed = button === playing;
  }
}

// Only a clone of the project has the chapters. Without them, the page says where this one is.
function showLesson({ lesson, chapter: [title, file] }, chapters) {
  const link = byId("lesson").querySelector("a");
  byId("lesson").hidden = false;
  byId("lesson").querySelector("span").textContent = lesson;
  link.removeAttribute("href");
  if (chapters.includes(file)) Object.assign(link, { href: `chapters/${file}`, textContent: title });
  else link.textContent = `${title}, is tutorials/${file} in a clone of nanoinfer.`;
}
