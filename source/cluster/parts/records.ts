// The files through which the steps of a saved plan talk: a line of JSON that says who wrote it, then a serialised value.
import {Buffer} from 'node:buffer';
import {randomBytes} from 'node:crypto';
import fs from 'node:fs';
import path from 'node:path';
import v8 from 'node:v8';
import {crc32} from 'node:zlib';
import {UserError} from '../../checkpoint/errors.js';
import {
	attempt, rename, sync, withFile, writeFully,
} from '../../storage/files.js';
import packageJson from '#package' with {type: 'json'};

type Header = {version: number; ckptop: string; crc32: number};

const recordVersion = 1;

export const ckptopVersion = packageJson.version;

export const uniqueSuffix = (): string => randomBytes(6).toString('hex');

/** Whoever finds the file finds it whole, even after a crash. */
export async function writeRecord(file: string, value: unknown): Promise<void> {
	const body = v8.serialize(value);
	const header: Header = {version: recordVersion, ckptop: ckptopVersion, crc32: crc32(body)};
	const temporary = `${file}.${uniqueSuffix()}`;
	const line = Buffer.from(`${JSON.stringify(header)}\n`);
	withFile(temporary, 'w', descriptor => {
		writeFully(descriptor, temporary, line, 0);
		writeFully(descriptor, temporary, body, line.length);
	});
	await sync(temporary);
	rename(temporary, file);
	await sync(path.dirname(file));
}

export function readRecord(file: string): unknown {
	const data = attempt('read', file, () => fs.readFileSync(file));
	const end = data.indexOf('\n');
	const header = parseHeader(data.toString('utf8', 0, end));
	// A plan holds the engine's own types, which may change with any release.
	if (header && (header.version !== recordVersion || header.ckptop !== ckptopVersion)) {
		throw new UserError('uncoded', `${file} was saved by ckptop ${header.ckptop}, and this is ${ckptopVersion}. Run every step with the same version.`);
	}

	const body = data.subarray(end + 1);
	if (header?.crc32 !== crc32(body)) {
		throw new UserError('uncoded', `${file} is damaged. Remove the plan's directory, and save the plan again.`);
	}

	try {
		return v8.deserialize(body);
	} catch {
		throw new UserError('uncoded', `${file} was saved under a newer Node.js than this one. Run every step with the same version.`);
	}
}

function parseHeader(line: string): Header | undefined {
	try {
		const header = JSON.parse(line) as Header;
		return typeof header.ckptop === 'string' ? header : undefined;
	} catch {
		return undefined;
	}
}
