// The lock on a destination: an object that only one writer can create. It lists that writer's uploads, so that the
// next writer can clear up after a kill.
import {Buffer} from 'node:buffer';
import {randomUUID} from 'node:crypto';
import process from 'node:process';
import * as v from 'valibot';
import {FileError, codeOf} from '../../../core/errors.js';
import {hostId} from '../../host/processes.js';
import {isHolderAlive, lockedError} from '../../transaction.js';
import type {StartedUpload} from '../messages.js';
import {deleteObject, putObject, sendUnlessMissing} from './objects.js';

const contentSchema = v.pipe(v.string(), v.parseJson(), v.object({
	version: v.literal(1),
	host: v.string(),
	pid: v.pipe(v.number(), v.integer(), v.minValue(1)),
	token: v.string(),
	/** Its writer was interrupted, and has left its uploads for the next one. */
	isGivenUp: v.optional(v.boolean()),
	uploads: v.array(v.object({target: v.string(), uploadId: v.string(), tag: v.string()})),
}));

type Found = v.InferOutput<typeof contentSchema> & {etag: string; silentMilliseconds: number};

/** The tokens of the locks that this process holds. */
const held = new Set<string>();

export class Lock {
	private readonly url: string;
	private readonly destination: string;
	private readonly token = randomUUID();
	private isGivenUp = false;
	/** Each write waits for the one before, whose ETag it needs. */
	private lastWrite: Promise<unknown> = Promise.resolve();

	constructor(url: string, destination: string) {
		this.url = url;
		this.destination = destination;
	}

	async acquire(): Promise<void> {
		await this.write([], {'if-none-match': '*'});
	}

	/** Takes the lock from a writer that has died, and returns its uploads. Undefined if there is no lock. */
	async takeOver(): Promise<StartedUpload[] | undefined> {
		const found = await this.read();
		if (!found) {
			return undefined;
		}

		const isThisProcess = found.host === hostId() && found.pid === process.pid;
		const isAlive = isThisProcess ? held.has(found.token) : isHolderAlive(found, found.silentMilliseconds);
		if (isAlive && !found.isGivenUp) {
			throw lockedError(this.destination, found);
		}

		await this.write(found.uploads, {'if-match': found.etag});
		return found.uploads;
	}

	/** Shows that this writer is alive. Fails if another has taken it for dead. */
	async renew(uploads: StartedUpload[], {isGivenUp = false} = {}): Promise<void> {
		this.isGivenUp = isGivenUp;
		const renewal = this.lastWrite.then(async () => {
			const found = await this.read();
			if (found?.token !== this.token) {
				throw this.lostTo(found);
			}

			await this.write(uploads, {'if-match': found.etag});
		});
		this.lastWrite = renewal.catch(() => undefined);
		await renewal;
	}

	async release(): Promise<void> {
		await this.lastWrite;
		const found = await this.read();
		if (found?.token === this.token) {
			await deleteObject(this.url);
		}
	}

	/** From now on, a lock that could not be released counts as that of a dead writer. */
	abandon(): void {
		held.delete(this.token);
	}

	private async write(uploads: StartedUpload[], condition: Record<string, string>): Promise<void> {
		// The time gives each write a new ETag, so that a takeover fails if the holder has just renewed.
		const {token, isGivenUp} = this;
		const content = {version: 1, host: hostId(), pid: process.pid, token, isGivenUp, at: Date.now(), uploads};
		held.add(this.token);
		try {
			await putObject(this.url, Buffer.from(JSON.stringify(content)), condition);
		} catch (error) {
			if (!['EEXIST', 'ECHANGED', 'ENOENT'].includes(codeOf(error) ?? '')) {
				throw error;
			}

			// An earlier try may have succeeded, and only its answer was lost.
			const found = await this.read();
			if (found?.token !== this.token) {
				throw this.lostTo(found);
			}
		}
	}

	private lostTo(found: Found | undefined): Error {
		const message = `Another ckptop has taken over ${this.destination}, or its lock was removed. Try again.`;
		const path = this.destination;
		return found ? lockedError(path, found) : new FileError('destination-locked', message, {path});
	}

	private async read(): Promise<Found | undefined> {
		const response = await sendUnlessMissing({method: 'GET', url: this.url});
		if (!response) {
			return undefined;
		}

		const content = v.safeParse(contentSchema, response.body.toString());
		if (!content.success) {
			const message = `${this.url} is damaged, or from a newer ckptop. If nothing is writing there, remove it.`;
			throw new FileError('destination-locked', message, {path: this.destination});
		}

		// Both times are the server's, so this host's clock does not matter.
		const {etag = '', date = '', 'last-modified': modified = ''} = response.headers;
		return {...content.output, etag, silentMilliseconds: (Date.parse(date) - Date.parse(modified)) || 0};
	}
}
