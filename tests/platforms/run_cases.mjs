// node run_cases.mjs MODULE JOBS.json: runs models on raw arrays, and prints a line of JSON for each.
import { readFileSync } from "node:fs";

const { load, FerruleError } = await import(process.argv[2]);

function decode({ kind, data, shape }) {
  if (kind === "string") {
    return { data: data.map((each) => (Array.isArray(each) ? Uint8Array.from(each) : each)), shape };
  }
  return {
    data: new globalThis[kind](
      new Uint8Array(Buffer.from(data, "base64")).buffer,
    ),
    shape,
  };
}

function encode({ data, shape, type }) {
  if (type === "string") return { kind: type, data, shape };
  return {
    kind: data.constructor.name,
    data: Buffer.from(data.buffer).toString("base64"),
    shape,
    type,
  };
}

const mapValues = (object, change) =>
  Object.fromEntries(
    Object.entries(object).map(([key, value]) => [key, change(value)]),
  );

for (const job of JSON.parse(readFileSync(process.argv[3]))) {
  let model, plan;
  try {
    model = await load(readFileSync(job.model), { select: job.select });
    plan = await model.prepare({ threads: job.threads });
    console.log(
      JSON.stringify({
        outputs: mapValues(
          await plan.run(mapValues(job.inputs, decode)),
          encode,
        ),
      }),
    );
  } catch (error) {
    console.log(
      JSON.stringify({
        error: String(error.stack),
        code: error instanceof FerruleError ? error.code : null,
      }),
    );
  }
  plan?.free();
  model?.free();
}
