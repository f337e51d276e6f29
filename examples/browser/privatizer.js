// Runs any file that `privatizer export` wrote. Nothing here sends anything.
import * as ort from "./ort/ort.wasm.min.mjs";

ort.env.wasm.numThreads = 1;
const MILLISECONDS_A_DAY = 86_400_000;

export async function loadPrivatizer(url) {
  const bytes = new Uint8Array(await (await fetch(url)).arrayBuffer());
  const metadata = metadataOf(bytes);
  const session = await ort.InferenceSession.create(bytes);
  const ports = JSON.parse(metadata.inputs);
  return {
    metadata,
    inputs: ports.filter((port) => port.kind !== "noise"),
    // `record` is a Map from each input's name to its text, or to an image file.
    async release(record) {
      const feed = [];
      for (const port of ports) feed.push([port.name, await tensor(port, record.get(port.name))]);
      const outputs = Object.entries(await session.run(Object.fromEntries(feed)));
      return Object.fromEntries(outputs.map(([name, output]) => [name, Array.from(output.data)]));
    },
  };
}

async function tensor(port, value) {
  const shape = [1, ...port.shape.slice(1)];
  switch (port.kind) {
    case "category":
      return new ort.Tensor("string", [value], shape);
    case "number":
      return new ort.Tensor("float64", [value === "" ? NaN : Number(value)], shape);
    case "date":
      return new ort.Tensor("float64", [Date.parse(value) / MILLISECONDS_A_DAY], shape);
    case "array":
      return new ort.Tensor("float32", value.trim().split(/[\s,]+/).map(Number), shape);
    case "noise":
      return new ort.Tensor("float32", normals(shape.reduce((a, b) => a * b)), shape);
    case "pixels":
      return pixels(value);
    default:
      throw new Error(`The input ${port.name} needs a tokenizer, and this page has none.`);
  }
}

// Upright, on white and with no colour management, as the library reads an image.
async function pixels(file) {
  const image = await createImageBitmap(file, { colorSpaceConversion: "none" });
  const { width, height } = image;
  const canvas = new OffscreenCanvas(width, height).getContext("2d", { willReadFrequently: true });
  canvas.fillStyle = "white";
  canvas.fillRect(0, 0, width, height);
  canvas.drawImage(image, 0, 0);
  const rgba = canvas.getImageData(0, 0, width, height).data;
  const rgb = new Uint8Array(width * height * 3);
  for (let i = 0, j = 0; i < rgba.length; i++) if (i % 4 !== 3) rgb[j++] = rgba[i];
  return new ort.Tensor("uint8", rgb, [1, height, width, 3]);
}

// Box–Muller on the operating system's randomness. Math.random can be predicted.
function normals(count) {
  return Float32Array.from({ length: count }, () => {
    const [u, v] = Array.from(crypto.getRandomValues(new Uint32Array(2)), (n) => (n + 0.5) / 2 ** 32);
    return Math.sqrt(-2 * Math.log(u)) * Math.cos(2 * Math.PI * v);
  });
}

// onnxruntime-web does not show a file's metadata. It is field 14 of the outermost message.
function metadataOf(bytes) {
  const entries = [...fields(bytes)].filter(([number]) => number === 14);
  const texts = ([, entry]) => [...fields(entry)].map(([, text]) => new TextDecoder().decode(text));
  return Object.fromEntries(entries.map(texts));
}

// The text and message fields of a protocol buffer whose other fields are integers.
function* fields(bytes) {
  let at = 0;
  const integer = () => {
    let value = 0;
    for (let scale = 1, more = true; more; scale *= 128) {
      value += (bytes[at] & 127) * scale;
      more = bytes[at++] > 127;
    }
    return value;
  };
  while (at < bytes.length) {
    const [tag, length] = [integer(), integer()];
    if (tag % 8 === 2) yield [tag >> 3, bytes.subarray(at, (at += length))];
  }
}
