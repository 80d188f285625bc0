const [button, slider, counter] = ["play", "position", "step"].map((id) => document.getElementById(id));
// The twins may end at different steps, and the shorter one then stays on its last frame.
const twins = [...document.querySelectorAll("[data-side]")];
const steps = [...new Set(twins.flatMap((twin) => replay[twin.dataset.side].frames.map((frame) => frame.step)))];
steps.sort((a, b) => a - b);
const shown = (value) => String(Number(value.toPrecision(Math.abs(value) < 1000 ? 4 : 7)));
let timer = null;

function draw() {
  const step = steps[slider.value];
  counter.textContent = `step ${step} of ${steps.at(-1)}`;
  for (const twin of twins) {
    const frames = replay[twin.dataset.side].frames;
    const frame = frames.findLast((each) => each.step <= step);
    const picture = twin.querySelector("img");
    if (picture && frame.webp) picture.src = `data:image/webp;base64,${frame.webp}`;
    twin.querySelector(".return").textContent = shown(frame.return);
    twin.querySelector(".ended").textContent = step > frames.at(-1).step ? `ended at step ${frame.step}` : "";
    for (const meter of twin.querySelectorAll(".meter")) {
      const cost = frame.costs[meter.dataset.index];
      meter.classList.toggle("over", !frame.holds[meter.dataset.index]);
      meter.querySelector("b").textContent = shown(cost);
      meter.querySelector("i").style.width = `${cost ? 100 * Math.min(cost / meter.dataset.amount, 1) : 0}%`;
    }
  }
}

function pause() {
  clearInterval(timer);
  timer = null;
  button.textContent = "Play";
}

function move(position) {
  slider.value = position;
  draw();
  if (position >= steps.length - 1) pause();
}

button.onclick = () => {
  if (timer) return pause();
  if (slider.value === slider.max) move(0);
  button.textContent = "Pause";
  timer = setInterval(() => move(slider.valueAsNumber + 1), 150);
};
slider.oninput = () => {
  pause();
  draw();
};
slider.max = steps.length - 1;
const openAt = (step) => move(steps.findLastIndex((each) => each <= step));
for (const row of document.querySelectorAll("[data-step]")) row.onclick = () => openAt(Number(row.dataset.step));
openAt(replay.violation?.step ?? steps.at(-1));
