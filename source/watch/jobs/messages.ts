// The messages between the app and the commands that it runs as child processes.
import * as v from 'valibot';

/** A command that was forked with `childVariable` set sends these, and prints nothing itself. */
export const childMessageSchema = v.variant('type', [
	v.object({type: v.literal('progress'), phase: v.string(), done: v.number(), total: v.number()}),
	v.object({type: v.literal('warning'), message: v.string()}),
	// What the command has asked of buckets so far, in all.
	v.object({type: v.literal('traffic'), requests: v.number(), bytes: v.number()}),
	// One for each line that `--json` would have printed.
	v.object({type: v.literal('result'), value: v.unknown()}),
	v.object({
		type: v.literal('error'),
		code: v.string(),
		message: v.string(),
		fields: v.record(v.string(), v.unknown()),
	}),
]);

export type ChildMessage = v.InferOutput<typeof childMessageSchema>;
export type ParentMessage = {type: 'pause' | 'resume'};
