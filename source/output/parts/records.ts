// The files by which the steps of a saved plan communicate: a line of JSON that says which ckptop wrote the file, and
// then a value in V8's serialisation.
import {Buffer} from 'node:buffer';
import {randomBytes} from 'node:crypto';
import path from 'node:path';
import v8 from 'node:v8';
import {crc32} from 'node:zlib';
import * as v from 'valibot';
import {UserError} from '../../core/errors.js';
import type {WorkerFinding} from '../../engine/steps.js';
import {readFile, sync} from '../../storage/files.js';
import {rename} from '../../storage/local/disk.js';
import {withOpenFile} from '../../storage/open-file.js';
import type {PendingUpload} from '../../storage/s3/messages.js';
import packageJson from '#package' with {type: 'json'};

const headerSchema = v.pipe(
	v.string(),
	v.parseJson(),
	v.object({version: v.number(), ckptop: v.string(), crc32: v.number()}),
);

const recordVersion = 1;

export const ckptopVersion = packageJson.version;

export const uniqueSuffix = (): string => randomBytes(6).toString('hex');

/** The file appears whole or not at all, even after a crash. */
export async function writePlanRecord(file: string, value: unknown): Promise<void> {
	const body = v8.serialize(value);
	const header = {version: recordVersion, ckptop: ckptopVersion, crc32: crc32(body)};
	const temporary = `${file}.${uniqueSuffix()}`;
	const line = Buffer.from(`${JSON.stringify(header)}\n`);
	withOpenFile(temporary, 'create', output => {
		output.write(line, 0);
		output.write(body, line.length);
	});
	await sync(temporary);
	rename(temporary, file);
	await sync(path.dirname(file));
}

export function readPlanRecord(file: string): unknown {
	const data = readFile(file);
	const headerEnd = data.indexOf('\n');
	const parsed = v.safeParse(headerSchema, data.toString('utf8', 0, headerEnd));
	const header = parsed.success ? parsed.output : undefined;
	// A plan holds the engine's own types, which may change with any release.
	if (header && (header.version !== recordVersion || header.ckptop !== ckptopVersion)) {
		throw otherVersionError(file, `by ckptop ${header.ckptop}, and this is ${ckptopVersion}`);
	}

	const body = data.subarray(headerEnd + 1);
	if (header?.crc32 !== crc32(body)) {
		const message = `${file} is damaged. Remove the plan's directory, and save the plan again.`;
		throw new UserError('damaged-plan', message, {path: file});
	}

	try {
		return v8.deserialize(body);
	} catch {
		throw otherVersionError(file, 'under a newer Node.js than this one');
	}
}

function otherVersionError(file: string, savedHow: string): UserError {
	const message = `${file} was saved ${savedHow}. Run every step with the same version.`;
	return new UserError('plan-of-another-version', message, {path: file});
}

/**
What a part that is done leaves for the finishing step. A wide checkpoint gives a finding for each piece, so they stay
serialised in batches: as objects they would take several times the memory.
*/
export type PartRecord = {
	batches: Uint8Array[];
	peakRssKb: number;
	/** For a destination in a bucket: the part's files, as uploads that the finishing step completes. */
	uploads?: PendingUpload[];
};

const batchLength = 1024;

export function createPacker(): {add: (finding: WorkerFinding) => void; close: () => PartRecord['batches']} {
	const batches: Uint8Array[] = [];
	const open: WorkerFinding[] = [];
	return {
		add(finding) {
			if (open.push(finding) === batchLength) {
				batches.push(v8.serialize(open.splice(0)));
			}
		},
		close: () => [...batches, v8.serialize(open)],
	};
}

export function * findingsIn({batches}: PartRecord): Generator<WorkerFinding> {
	for (const batch of batches) {
		yield * v8.deserialize(batch) as WorkerFinding[];
	}
}
