// The page of both examples. It talks only to Fleet's ready routes, and to /saved. Text goes in as text, never as HTML.

const $ = (id) => document.getElementById(id);
const make = (tag, properties, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};
const badge = (status) => make("span", { className: `badge ${status}` }, status.replace("_", " "));
const button = (label, onclick) => make("button", { type: "button", onclick }, label);
const FINAL = ["succeeded", "partial", "failed", "cancelled"];
let stream;

async function ask(path, body) {
  const headers = { "Content-Type": "application/json", "X-CSRFToken": document.body.dataset.csrf ?? "" };
  const response = await fetch(path, body && { method: "POST", headers, body: JSON.stringify(body) });
  const answer = await response.json().catch(() => ({ error: `The server answered ${response.status}.` }));
  if (!response.ok) throw new Error(answer.error);
  return answer;
}
addEventListener("unhandledrejection", (event) => ($("error").textContent = event.reason.message));

function follow() {
  stream?.close();
  $("run").hidden = true;
  $("report").textContent = $("error").textContent = "";
  if (!location.hash) return;
  const path = `/fleet/runs/${encodeURIComponent(location.hash.slice(1))}`;
  const events = (stream = new EventSource(`${path}/events`));
  let reading = Promise.resolve(), isQueued = false, part;

  // One read at a time, however many events come.
  function refresh() {
    if (isQueued) return;
    isQueued = true;
    reading = reading.catch(() => {}).then(async () => {
      isQueued = false;
      const run = await ask(path);
      if (stream === events) show(run, path);
    });
  }
  for (const type of ["run", "plan", "task", "question", "approval", "error"]) events.addEventListener(type, refresh);
  events.addEventListener("report_text", (message) => {
    const event = JSON.parse(message.data);
    if (event.data.part !== part) $("report").textContent = "";
    part = event.data.part;
    $("report").append(event.text);
  });
  events.addEventListener("end", () => {
    events.close();
    refresh();
  });
}

function show(run, path) {
  $("run").hidden = false;
  $("title").replaceChildren(run.goal, " ", badge(run.status));
  $("notes").textContent = [run.error, ...run.warnings].filter(Boolean).join(" ");
  $("tasks").replaceChildren(
    ...run.tasks.map((task) => make("li", {}, make("span", {}, task.goal), make("small", {}, task.role), badge(task.status))),
  );
  if (run.report) $("report").textContent = run.report;
  const actions = [];
  if (run.question) {
    const text = make("input", { ariaLabel: run.question });
    actions.push(make("p", {}, run.question, text, button("Answer", () => ask(`${path}/answer`, { text: text.value }))));
  }
  for (const { id: call, tool, arguments: given } of run.approvals) {
    const what = tool ? `${tool} ${JSON.stringify(given)}` : run.held_plan.tasks.map((task) => task.goal).join("; ");
    const choices = [["Approve", "approve"], ["Reject", "reject"]];
    actions.push(make("p", {}, what, ...choices.map(([label, route]) => button(label, () => ask(`${path}/${route}`, { call })))));
  }
  if (!FINAL.includes(run.status)) actions.push(button("Cancel", () => ask(`${path}/cancel`, {})));
  $("actions").replaceChildren(...actions);
}

async function showSaved() {
  const { reports } = await ask("/saved");
  if ($("saved").dataset.shown === JSON.stringify(reports)) return;
  $("saved").dataset.shown = JSON.stringify(reports);
  $("saved").replaceChildren(
    ...reports.map((each) => make("li", {}, make("a", { href: `#${each.run_id}` }, each.goal), badge(each.status))),
  );
}

$("start").onsubmit = async (event) => {
  event.preventDefault();
  location.hash = (await ask("/fleet/runs", { goal: $("goal").value })).run_id;
};
addEventListener("hashchange", follow);
follow();
showSaved();
setInterval(showSaved, 2000);
