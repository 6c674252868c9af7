import fs from 'node:fs';
import {codeOf, messageOf} from '../checkpoint/errors.js';
import type {Control} from '../engine/control.js';
import {locateCheckpoint} from '../trainers/open.js';
import {type Verdict, verifyCheckpoint} from '../operations/verify.js';
import {whileReading} from './leases.js';
import {readVerdict, stampOf, writeVerdict} from './records.js';
import {stateDirectory} from './directory.js';

type Options = {key?: string; manifest?: string; quick?: boolean};

/** What an earlier verification found, if no file has changed since. */
export async function storedVerdict(path: string): Promise<Verdict | undefined> {
	const source = locateCheckpoint(path)?.path;
	return source === undefined ? undefined : readVerdict(source);
}

/** Always reads the bytes. The verdict is kept only if it is about the whole checkpoint, and the files stood still meanwhile. */
export async function verifyAndStore(path: string, options: Options, control: Control): Promise<Verdict> {
	const isWhole = !options.quick && options.key === undefined && options.manifest === undefined;
	const source = isWhole && fs.existsSync(path) ? locateCheckpoint(path)?.path : undefined;
	const stampNow = async (): Promise<string | undefined> => source === undefined ? undefined : stampOf(source).catch(() => undefined);

	const before = await stampNow();
	const verdict = await whileReading([source ?? path], async () => verifyCheckpoint(path, options, control));
	if (source === undefined || before === undefined || before !== await stampNow()) {
		return verdict;
	}

	try {
		await writeVerdict(source, before, verdict);
		return verdict;
	} catch (error) {
		return {...verdict, warnings: [...verdict.warnings, `The verdict could not be stored in ${stateDirectory()} (${codeOf(error) ?? messageOf(error)}).`]};
	}
}
