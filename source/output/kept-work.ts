// The staging directory of an interrupted conversion, with which the same command goes on: what it says of itself,
// and when it is removed. The watcher asks too, so nothing here waits for a filesystem synchronously.
import * as v from 'valibot';
import {environment} from '../core/environment.js';
import {messageOf} from '../core/errors.js';
import {formatSize} from '../core/text.js';
import {entriesInAsync, readFileAsync, statAsync} from '../storage/async-files.js';
import {shortHash} from '../storage/local/staging-owner.js';
import {abandonedIn, removeKept, workRecordOf} from '../storage/local/staging.js';
import {join} from '../storage/location.js';
import {recoverBucketAsync} from '../storage/s3/transaction.js';

const inputSchema = v.object({path: v.string(), version: v.string(), changedNs: v.string(), hardLinks: v.number()});

const recordSchema = v.pipe(v.string(), v.parseJson(), v.object({
	command: v.string(),
	/** The inputs as users named them. */
	sources: v.array(v.string()),
	destination: v.string(),
	/** The size of the whole output. */
	total: v.number(),
	/** The fingerprint of the plan. */
	plan: v.string(),
	/** The files on a disk that it reads, as they were before it read any. */
	inputs: v.array(inputSchema),
	/** Set if the work is uploads. `settings` are those that said which server has them. */
	bucket: v.optional(v.object({isFile: v.boolean(), settings: v.string()})),
}));

export type WorkRecord = v.InferOutput<typeof recordSchema>;

export type KeptWork = Omit<WorkRecord, 'inputs'> & {
	/** The staging directory. */
	path: string;
	/** How much of the output need not be written again. */
	bytes: number;
	/** When it is removed, in milliseconds since 1970. */
	expiresAt: number;
	/** Why it is of no more use, as the end of a sentence. */
	whyStale?: string;
};

export const keptMilliseconds = 7 * 24 * 3_600_000;

/** The bytes that are done, as a number in text, for those who need not read the journal. */
export const progressFileOf = (staging: string): string => join(staging, 'progress');

/** `staging` is one that no process is using. Undefined if it holds no work, or none that we may read. */
export async function readKeptWork(staging: string): Promise<KeptWork | undefined> {
	const textOf = async (file: string) => readFileAsync(file).then(String, () => undefined);
	const [text, progress] = await Promise.all([textOf(workRecordOf(staging)), textOf(progressFileOf(staging))]);
	const record = v.safeParse(recordSchema, text);
	if (!record.success) {
		return undefined;
	}

	const {inputs, ...work} = record.output;
	const stats = await statAsync(progress === undefined ? staging : progressFileOf(staging));
	const expiresAt = (stats?.modifiedAt ?? 0) + keptMilliseconds;
	const whyStale = expiresAt < Date.now() ? 'a week has passed' : await findChangedInput(inputs);
	return {...work, path: staging, bytes: Number(progress) || 0, expiresAt, whyStale};
}

/**
A checksum that passes now says nothing of bytes that were read before a repair, and `cp -p` repairs a file without
changing its version. So the ctime counts too, unless a hard link explains it, such as that of a pin.
*/
async function findChangedInput(inputs: WorkRecord['inputs']): Promise<string | undefined> {
	for (const {path, version, changedNs, hardLinks} of inputs) {
		// eslint-disable-next-line no-await-in-loop -- A filesystem that hangs then holds up only one thread.
		const now = await statAsync(path).catch(() => undefined);
		const isTouched = String(now?.disk?.changedNs) !== changedNs && now?.disk?.hardLinks === hardLinks;
		if (now?.version !== version || isTouched) {
			return `${path} has changed or gone`;
		}
	}

	return undefined;
}

/** The work that is kept in the directories `homes`. */
export async function keptWorkIn(homes: string[]): Promise<KeptWork[]> {
	const stagings = await Promise.all([...new Set(homes)].map(async home => abandonedIn(home)));
	const found = await Promise.all(stagings.flat().map(async staging => readKeptWork(staging)));
	return found.filter(work => work !== undefined).toSorted((a, b) => a.expiresAt - b.expiresAt);
}

const serverVariables = ['AWS_ENDPOINT_URL_S3', 'AWS_ENDPOINT_URL', 'AWS_PROFILE', 'AWS_DEFAULT_PROFILE'];

export const bucketSettings = (): string => shortHash(serverVariables.map(name => environment()[name]).join(' '));

/** Returns what to tell users. Work that cannot be removed is no reason for another job to fail. */
export async function removeKeptWork(work: KeptWork, why: string): Promise<string[]> {
	const subject = `the ${formatSize(work.bytes)} that an interrupted ${work.command} to ${work.destination} had kept`;
	const {path, destination: url, bucket} = work;
	// With other settings, the same URL may be another server's.
	const isWithinReach = !bucket || bucket.settings === bucketSettings();
	if (!isWithinReach || !await removeKept(path).then(() => true, () => false)) {
		return [];
	}

	const failure = bucket && await recoverBucketAsync({url, isFile: bucket.isFile}).then(() => undefined, messageOf);
	return [failure === undefined ? `Removed ${subject}, since ${why}.` : `Could not remove ${subject}. ${failure}`];
}

/** The space that it takes on the disk of `place`, which is none if it lies on another. */
export async function spaceTakenBy({path, bucket}: KeptWork, place: string): Promise<number> {
	const [own, other] = await Promise.all([statAsync(path), statAsync(place)]);
	return !bucket && own?.disk?.device === other?.disk?.device ? allocatedBelow(path).catch(() => 0) : 0;
}

// Output is written at offsets, so its files have holes.
async function allocatedBelow(path: string): Promise<number> {
	const stats = await statAsync(path, {followsLinks: false});
	const entries = stats?.kind === 'directory' ? await entriesInAsync(path) : [];
	const sizes = await Promise.all(entries.map(async ({name}) => allocatedBelow(join(path, name))));
	return sizes.reduce((sum, size) => sum + size, stats?.disk?.allocatedBytes ?? 0);
}
