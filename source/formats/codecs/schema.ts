import * as v from 'valibot';
import {corrupt} from '../../core/errors.js';
import {limits} from '../../core/limits.js';
import {isRecord} from './json.js';

export const count = v.pipe(v.number(), v.safeInteger(), v.minValue(0));
export const worldSize = v.pipe(count, v.minValue(1), v.maxValue(limits.worldSize));

type MapSchema<Item extends v.GenericSchema> = v.GenericSchema<unknown, Map<string, v.InferOutput<Item>>>;

/** Reads an object as a Map. Its keys may be tensor names, and Valibot's `record` drops some, such as `constructor`. */
export function namedSchema<Schema extends v.GenericSchema>(schema: Schema): MapSchema<Schema> {
	return v.pipe(
		v.custom<Record<string, unknown>>(isRecord, 'Expected an object'),
		v.transform(record => new Map(Object.entries(record))),
		v.map(v.string(), schema),
	);
}

/** Checks a file's JSON against a schema, and names the first member that does not fit. */
export function conform<Schema extends v.GenericSchema>(
	schema: Schema,
	value: unknown,
	path: string,
): v.InferOutput<Schema> {
	const result = v.safeParse(schema, value, {abortEarly: true});
	if (!result.success) {
		const [issue] = result.issues;
		throw corrupt(path, `has a wrong ${v.getDotPath(issue) ?? 'form'}. ${issue.message.slice(0, 200)}.`);
	}

	return result.output;
}
