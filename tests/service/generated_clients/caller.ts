// What a TypeScript caller would write, against the types that openapi-typescript makes in api.d.ts.
import createClient from "openapi-fetch";
import type { paths } from "./api.js";

declare const process: { argv: string[] };

const client = createClient<paths>({ baseUrl: process.argv[2] });
const data = { dose: [0, 0, 1, 1, 2, 2, 3, 3], growth: [4.1, 5.0, 6.2, 5.6, 7.9, 7.1, 8.4, 9.6] };
const header = { Prefer: "wait=60" };

const { data: fit } = await client.POST("/fits", { body: { formula: "growth ~ dose", data }, params: { header } });
if (!fit?.result) throw new Error("no fit");
const { data: again } = await client.POST("/fits", { body: fit.request, params: { header } });

const path = { fit_id: fit.id };
const { data: made } = await client.POST("/fits/{fit_id}/predictions", { body: { data: { dose: [2] } }, params: { path } });
const { data: analysis } = await client.GET("/analyses/{analysis_id}", { params: { path: { analysis_id: made!.id } } });
if (analysis?.kind !== "prediction") throw new Error("no prediction");

const { error } = await client.POST("/fits", {
  // @ts-expect-error A prior has to say which it is.
  body: { formula: "growth ~ dose", data, priors: { coefficients: {} } },
});

console.log(
  JSON.stringify({
    formula: fit.request.formula,
    slopes: [fit, again].map((job) => job?.result?.parameters[1].mean),
    predicted: analysis.result?.mean[0],
    refusal: error?.status,
  }),
);
