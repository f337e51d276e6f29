// The form comes from the export's metadata. The one request that carries data is in `send`.
import { loadPrivatizer } from "./privatizer.js";

const $ = (id) => document.getElementById(id);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const INPUT_TYPES = { number: "number", date: "date", pixels: "file" };

const privatizer = await loadPrivatizer("privatizer.onnx");
const controls = new Map(privatizer.inputs.map((port) => [port.name, control(port)]));
describe(privatizer.metadata);
$("send").disabled = false;
$("form").onsubmit = (event) => {
  event.preventDefault();
  $("error").textContent = "";
  send().catch((error) => ($("error").textContent = error.message));
};

async function send() {
  const record = new Map([...controls].map(([name, c]) => [name, c.files?.[0] ?? c.value]));
  const body = JSON.stringify(await privatizer.release(record));
  $("request").textContent = body;
  $("answer").replaceChildren();
  const response = await fetch("predict", { method: "POST", body, credentials: "omit" });
  if (!response.ok) throw new Error(`The service answered: ${response.statusText}`);
  for (const [attribute, scores] of Object.entries(await response.json())) {
    for (const [label, value] of Object.entries(scores)) {
      const row = make("label", { textContent: `${attribute} ${label}: ${(100 * value).toFixed(1)}%` });
      row.append(make("progress", { value }));
      $("answer").append(row);
    }
  }
}

// Controls have no `name`, so not even a plain submission of the form would carry their values.
function control(port) {
  const type = INPUT_TYPES[port.kind] ?? "text";
  const required = !port.column;
  const field = port.classes ? make("select") : make("input", { type, step: "any", required });
  if (port.classes) field.append(...["", ...port.classes].map((name) => new Option(name, name)));
  const label = make("label", { textContent: port.column ?? port.name });
  field.ariaLabel = label.textContent;
  label.append(field);
  $("fields").append(label);
  return field;
}

function describe({ verdict, hide }) {
  const limits = Object.entries(JSON.parse(hide)).map(([name, { certified, leak_limit }]) => {
    const points = (Math.ceil(1000 * leak_limit) / 10).toFixed(1);
    return certified === undefined
      ? `The attackers tried read ${name} at most ${points} points better than guessing; this is no proof.`
      : `No attacker reads ${name} from one release more than ${points} points better than guessing.`;
  });
  $("verdict").textContent = `Verdict: ${verdict}. ${limits.join(" ")}`;
}
