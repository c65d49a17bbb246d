// Reads a picture, and shows what worker.mjs makes of it.
const element = (/** @type {string} */ id) => /** @type {any} */ (document.getElementById(id));
const worker = new Worker(new URL("worker.mjs", import.meta.url), { type: "module" });

/** @param {{status: string, busy?: boolean, done?: number, results?: {label: string, probability: number}[]}} news */
function show({ status, busy, done, results = [] }) {
  element("status").textContent = status;
  element("progress").hidden = !busy;
  if (done === undefined) element("progress").removeAttribute("value");
  else element("progress").value = done;
  const rows = results.map(({ label, probability }) =>
    Object.assign(document.createElement("li"), { textContent: `${label}: ${(100 * probability).toFixed(2)}%` })
  );
  element("results").replaceChildren(...rows);
}

/** @param {File | undefined} file */
async function classify(file) {
  if (!file) return;
  const image = await createImageBitmap(file).catch(() => undefined);
  const canvas = element("picture");
  canvas.hidden = !image;
  if (!image) return show({ status: `${file.name} is not a picture that this browser can read` });
  const side = Math.min(image.width, image.height);
  const [left, top] = [(image.width - side) / 2, (image.height - side) / 2];
  const context = canvas.getContext("2d", { willReadFrequently: true });
  Object.assign(context, { fillStyle: "white", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, left, top, side, side, 0, 0, canvas.width, canvas.height);
  worker.postMessage(context.getImageData(0, 0, canvas.width, canvas.height));
}

worker.addEventListener("message", (event) => show(event.data));
worker.addEventListener("error", () => show({ status: "The worker did not start: open this page over HTTP" }));
element("file").addEventListener("change", () => classify(element("file").files[0]));
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => {
  event.preventDefault();
  classify(event.dataTransfer?.files[0]);
});
