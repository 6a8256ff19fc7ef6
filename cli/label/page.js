"use strict";
const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
const KEYS = { arrowleft: "left", arrowright: "right", arrowup: "equal", arrowdown: "unsure", u: "undone", backspace: "undone" };
const PAUSE = 0.6; // seconds on the last frame
let view = {}, films = [], began = 0, busy = true, slow = false, retry = 0;

async function ask(answer) {
  clearTimeout(retry);
  setBusy(true);
  try {
    const response = await fetch("question", answer && { method: "POST", body: JSON.stringify(answer) });
    const body = await response.json();
    if (!response.ok) {
      $("[role=alert]").textContent = body.error;
      return answer && ask();
    }
    if (answer || $("[role=alert]").dataset.lost) $("[role=alert]").textContent = $("[role=alert]").dataset.lost = "";
    await show(body);
    if (!view.pair) retry = setTimeout(ask, 200);
  } catch {
    $("[role=alert]").dataset.lost = "yes";
    $("[role=alert]").textContent = "offbook label does not answer. Every answer that was counted here is on disk.";
    retry = setTimeout(ask, 2000);
  }
}

async function show(next) {
  const load = (src) => new Promise((resolve) => Object.assign(new Image(), { onload() { resolve(this); }, src }));
  if (next.pair && next.pair !== view.pair) {
    films = await Promise.all(next.films.map((film) => Promise.all(film.map(load))));
    $$("canvas").forEach((canvas, side) => {
      [canvas.width, canvas.height] = [films[side][0].width, films[side][0].height];
      canvas.classList.toggle("smooth", canvas.width > 256);
    });
    began = performance.now();
  }
  view = next;
  $("#clips").dataset.pair = view.pair ?? "";
  $("#clips").classList.toggle("waiting", !view.pair);
  $("[role=status]").textContent = `${view.answers} answer${view.answers === 1 ? "" : "s"} saved.${view.pair ? "" : " Filming…"}`;
  $("#run").textContent = `${view.title} ${view.live ? "is training." : "is not training. It will learn from these answers when it trains on."}`;
  setBusy(false);
}

function setBusy(now) {
  busy = now;
  for (const button of $$("[data-answer]")) button.ariaDisabled = busy || !pairFor(button.dataset.answer);
}

const pairFor = (answer) => (answer === "undone" ? view.last : view.pair);

function give(answer) {
  if (!busy && pairFor(answer)) ask({ pair: pairFor(answer), answer });
}

function toggleSlow() {
  $("#slow").ariaPressed = slow = !slow;
  began = performance.now();
}

function draw(now) {
  requestAnimationFrame(draw);
  if (!films.length) return;
  const rate = view.rate / (slow ? 4 : 1), longest = Math.max(...films.map((film) => film.length));
  const frame = Math.floor(((Math.max(0, now - began) / 1000) % (longest / rate + PAUSE)) * rate);
  $("progress").value = Math.min(1, (frame + 1) / longest);
  films.forEach((film, side) => {
    $$("canvas")[side].getContext("2d").drawImage(film[Math.min(frame, film.length - 1)], 0, 0);
    $$("figcaption")[side].textContent = view.ends?.[side] && frame >= film.length - 1 ? "The episode ends here" : "";
  });
}

for (const button of $$("[data-answer]")) button.onclick = () => give(button.dataset.answer);
$("#slow").onclick = toggleSlow;
addEventListener("keydown", (event) => {
  const key = event.key.toLowerCase();
  if (event.ctrlKey || event.metaKey || event.altKey || !(key === "s" || Object.hasOwn(KEYS, key))) return;
  event.preventDefault();
  if (!event.repeat) key === "s" ? toggleSlow() : give(KEYS[key]); // a key that is held would answer pairs unseen
});
requestAnimationFrame(draw);
ask();
