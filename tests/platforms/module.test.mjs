// The module's own promises, under `node --test`. test_wasm.py makes the models, in the current folder.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import test from "node:test";
import { Worker } from "node:worker_threads";
import { gzipSync } from "node:zlib";

const { load, FerruleError } = await import(process.env.FERRULE_MODULE);
const expected = JSON.parse(readFileSync("expected.json"));
const dense = readFileSync("dense.onnx");
const ones = { x: { data: new Float32Array(4).fill(1), shape: [1, 4] } };

function assertClose(found, wanted) {
  assert.equal(found.length, wanted.length);
  for (const [index, value] of wanted.entries()) {
    assert.ok(
      Math.abs(found[index] - value) < 1e-5,
      `${found} is not ${wanted}`,
    );
  }
}

const refuses = (promise, code, words) =>
  assert.rejects(
    promise,
    (error) =>
      error instanceof FerruleError && error.code === code &&
      words.test(error.message),
  );

test("a model comes as bytes, a Blob or a Response, gzipped or not", async () => {
  const padded = new Uint8Array([0, ...dense, 0]).subarray(1, -1);
  const buffer = new Uint8Array(dense).buffer;
  for (
    const source of [
      padded,
      buffer,
      new Blob([dense]),
      new Response(gzipSync(dense)),
      readFileSync("dense.nnef.tgz"),
    ]
  ) {
    const model = await load(source);
    assert.deepEqual(model.inputs, [{
      name: "x",
      type: "f32",
      shape: ["batch", 4],
      optional: false,
    }]);
    const plan = await model.prepare();
    model.free();
    const { y } = await plan.run(ones);
    plan.free();
    assert.deepEqual([y.shape, y.type, y.data.buffer.constructor], [
      [1, 3],
      "f32",
      ArrayBuffer,
    ]);
    assertClose(y.data, expected.dense);
  }
});

test("bad input is an exception, and the plan goes on", async () => {
  await refuses(load(new Uint8Array([1, 2, 3])), "INVALID_MODEL", /./);
  await refuses(
    load(gzipSync(dense).subarray(0, 40)),
    "INVALID_MODEL",
    /damaged/,
  );
  await refuses(load("model.onnx"), "INVALID_ARGUMENT", /contents/);
  await refuses(load(new Response("", { status: 404 })), "FILE_ERROR", /404/);
  await refuses(
    load(new Uint8Array(2 ** 30)),
    "LIMIT_EXCEEDED",
    /address space/,
  );
  const model = await load(dense);
  await refuses(model.prepare({ thread: 2 }), "INVALID_ARGUMENT", /thread/);
  await refuses(model.prepare({ threads: 0 }), "INVALID_ARGUMENT", /threads/);
  const plan = await model.prepare();
  await refuses(plan.run({}), "INVALID_INPUT", /'x'/);
  await refuses(plan.run({ z: ones.x }), "INVALID_INPUT", /no input 'z'/);
  await refuses(plan.run({ x: ones.x.data }), "INVALID_INPUT", /data, shape/);
  await refuses(
    plan.run({ x: { ...ones.x, shape: [2, 4] } }),
    "INVALID_INPUT",
    /4 values/,
  );
  await refuses(
    plan.run({ x: { ...ones.x, shape: [2, 2] } }),
    "INVALID_INPUT",
    /'x'/,
  );
  assertClose(
    (await plan.run({ x: { data: [1, 1, 1, 1], shape: [1, 4] } })).y.data,
    expected.dense,
  );
  assert.deepEqual(
    (await plan.run({ x: { data: [], shape: [0, 4] } })).y.shape,
    [0, 3],
  );
  plan.free();
  plan.free();
  await refuses(plan.run(ones), "INVALID_ARGUMENT", /freed/);
});

test("memory past 2 GiB serves, and running out of it is an exception", async () => {
  const bytes = readFileSync("large.onnx");
  const held = [];
  await refuses(
    (async () => {
      for (;;) held.push(await load(bytes));
    })(),
    "OUT_OF_MEMORY",
    /./,
  );
  assert.ok(held.length * bytes.length > 2 ** 31);
  held.pop().free();
  const plan = await held.at(-1).prepare({ threads: 2 });
  assertClose((await plan.run(ones)).y.data, expected.dense);
  for (const each of [plan, ...held]) each.free();
});

test("plans with threads of their own run side by side, and in a worker", async () => {
  const model = await load(readFileSync("llama.onnx"));
  const plans = await Promise.all(
    [2, 3].map((threads) => model.decoder(64).prepare({ threads })),
  );
  for (const plan of plans) {
    const generator = await plan.generator();
    generator.append(expected.prompt);
    assert.deepEqual(
      await generator.generate({ maxTokens: 8 }),
      expected.tokens,
    );
    generator.truncate(expected.prompt.length);
    const logits = await generator.logits();
    assert.equal(logits.indexOf(Math.max(...logits)), expected.tokens[0]);
    generator.free();
  }
  const script = `import(process.env.FERRULE_MODULE).then(async ({ load }) => {
    const { workerData, parentPort } = require("node:worker_threads");
    parentPort.postMessage(await (await (await load(workerData.dense)).prepare({ threads: 2 })).run(workerData.ones));
  })`;
  const worker = new Worker(script, {
    eval: true,
    workerData: { dense, ones },
  });
  const { y } = await new Promise((resolve, reject) => worker.on("message", resolve).on("error", reject));
  assertClose(y.data, expected.dense);
});

test("a stream gives what the whole run does", async () => {
  const model = await load(readFileSync("causal.onnx"));
  const x = Float32Array.from({ length: 23 }, (_, index) => Math.sin(index));
  const whole = await (await model.prepare()).run({
    x: { data: x, shape: [1, 1, x.length] },
  });
  const stream = await (await model.pulse(4).prepare()).stream();
  const parts = [x.slice(0, 10), x.slice(10)].map((data) => stream.push({ x: { data, shape: [1, 1, data.length] } }));
  assertClose([...parts, stream.flush()].flatMap((part) => [...part.y.data]), [
    ...whole.y.data,
  ]);
});

test("strings, maps and sequences pass both ways", async () => {
  const plan = await (await load(readFileSync("containers.onnx"))).prepare();
  const pair = { data: Float32Array.of(1, 2), shape: [1, 2] };
  const words = { data: ["\ufeffé\0", "😀"], shape: [2] };
  const { same, maps } = await plan.run({ words, list: [pair, pair] });
  assert.deepEqual(same, { ...words, type: "string" });
  assert.deepEqual(maps, Array(2).fill(new Map([["a", 1], ["b", 2]])));
});
