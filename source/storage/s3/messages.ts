// What passes between the bucket thread and the threads that use it.
import type {ErrorReport} from '../../core/errors.js';

/** What every thread needs to find the bucket thread. Workers inherit it from the thread that starts them. */
export type Rendezvous = {channelName: string; shared: BigInt64Array};

/** The places in `Rendezvous.shared`. */
export const slot = {state: 0, requests: 1, bytes: 2} as const;
export const threadState = {starting: 0n, listening: 1n, dead: 2n} as const;

/** A thread asks to be served on a channel of its own. `doorbell` is raised after each reply, to wake it. */
export type Greeting = {channelName: string; doorbell: Int32Array};

export type Call = {id: number; method: string; parameters: unknown[]};

export type BucketReply = {id: number; value?: unknown; failure?: ErrorReport};

/** An object as it was last seen. Every read of it demands that ETag. */
export type BucketObject = {url: string; size: number; etag: string; modifiedAt: number};

/** A file that is written at `staged`, and becomes the object `target`. */
export type PlannedUpload = {staged: string; target: string; size: number};

/** A multipart upload. Its `tag` is stored with the object, which tells that from anyone else's at the same key. */
export type StartedUpload = {target: string; uploadId: string; tag: string};

/** An upload that has all its parts, and shows nowhere until it is completed. */
export type PendingUpload = StartedUpload & {etags: string[]};

/** The bytes of the parts that the server has, and of those that it had already when they were to be sent. */
export type PartTally = {stored: number; reused: number};

export type PartBuffer = {index: number; memory: SharedArrayBuffer};

export type FilledPart = {bufferIndex: number; number: number; length: number; md5: string};
