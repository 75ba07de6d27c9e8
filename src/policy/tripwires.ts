import * as z from "zod/mini";

const fields = z.strictObject({});

/** The value of a policy's `tripwires` key. */
export const tripwiresSchema = z.prefault(fields, {});
export type TripwiresInput = z.input<typeof fields>;
export type TripwiresPolicy = z.output<typeof tripwiresSchema>;
