// Readers and workers are synchronous, and HTTP is not. So one thread makes every request, with one pool of connections
// and one set of credentials, and other threads either block on its reply or await it.
import {randomUUID} from 'node:crypto';
import process from 'node:process';
import {
	BroadcastChannel, type MessagePort, getEnvironmentData, isMainThread, receiveMessageOnPort, setEnvironmentData,
} from 'node:worker_threads';
import {getOrInsert} from '../../core/collections.js';
import {type Environment, environment} from '../../core/environment.js';
import {FileError} from '../../core/errors.js';
import {startThread} from '../host/threads.js';
import {type BucketReply, type Call, type Greeting, type Rendezvous, slot, threadState} from './messages.js';
import type {Service} from './thread/service.js';

type Method = keyof Service;
type Result<Name extends Method> = Awaited<ReturnType<Service[Name]>>;

const bucketVariable = /^(?:aws_|ckptop_(?:no_sign_request|s3_))|_proxy$|^home$/i;
const longestStartMilliseconds = 60_000;
// A blocked thread looks this often whether the bucket thread has died.
const pollMilliseconds = 500;

const keys = new WeakMap<Environment, string>();

/** Calls of the library may differ in their credentials or endpoint. Each such setting gets a thread of its own. */
function threadKey(): string {
	const variables = environment();
	// The main thread's program may change `process.env` between calls, and workers must arrive at the same key.
	if (!keys.has(variables) || (isMainThread && variables === process.env)) {
		const settings = Object.keys(variables).filter(name => bucketVariable.test(name)).toSorted();
		keys.set(variables, `ckptop buckets ${JSON.stringify(settings.map(name => [name, variables[name]]))}`);
	}

	return keys.get(variables)!;
}

/** Undefined until something in this process has used a bucket. */
export function currentRendezvous(): Rendezvous | undefined {
	return getEnvironmentData(threadKey()) as Rendezvous | undefined;
}

function startBucketThread(): Rendezvous {
	const shared = new BigInt64Array(new SharedArrayBuffer(8 * Object.keys(slot).length));
	const rendezvous = {channelName: `ckptop-${randomUUID()}`, shared};
	const key = threadKey();
	startThread(import.meta.resolve('#s3-thread'), rendezvous).on('error', () => {
		connections.get(key)?.failAll();
	}).unref();
	Atomics.wait(shared, slot.state, threadState.starting, longestStartMilliseconds);
	setEnvironmentData(key, rendezvous);
	return rendezvous;
}

const deathReport = {code: 'worker-died', message: 'The thread that talks to buckets has died.', fields: {}} as const;

/** A broadcast channel is found by its name, so a worker needs no port handed to it. */
class Connection {
	private readonly rendezvous = currentRendezvous() ?? startBucketThread();
	private readonly doorbell = new Int32Array(new SharedArrayBuffer(4));
	private readonly channel = new BroadcastChannel(`ckptop-${randomUUID()}`);
	private readonly listeners = new Map<number, (reply: BucketReply) => void>();
	private lastId = 0;
	private awaited = 0;

	constructor() {
		// eslint-disable-next-line unicorn/prefer-add-event-listener -- Node's types give the channel no such method.
		this.channel.onmessage = event => {
			this.deliver((event as {data: unknown}).data as BucketReply);
		};

		this.channel.unref();
		const lobby = new BroadcastChannel(this.rendezvous.channelName);
		lobby.postMessage({channelName: this.channel.name, doorbell: this.doorbell} satisfies Greeting);
		lobby.close();
		this.blockUntil(() => Atomics.load(this.doorbell, 0) > 0);
	}

	send(method: Method, parameters: unknown[], onReply: (reply: BucketReply) => void): void {
		this.listeners.set(++this.lastId, onReply);
		this.channel.postMessage({id: this.lastId, method, parameters} satisfies Call);
	}

	/** Keeps the process alive meanwhile, which a read-ahead that nobody waits for must not. */
	async sendAndAwait(method: Method, parameters: unknown[]): Promise<BucketReply> {
		this.requireAlive();
		this.awaited++;
		this.channel.ref();
		const reply = await new Promise<BucketReply>(resolve => {
			this.send(method, parameters, resolve);
		});
		if (--this.awaited === 0) {
			this.channel.unref();
		}

		return reply;
	}

	blockUntil(isDone: () => boolean): void {
		for (;;) {
			const rings = Atomics.load(this.doorbell, 0);
			const received = receiveMessageOnPort(this.channel as unknown as MessagePort);
			if (received) {
				this.deliver(received.message as BucketReply);
			} else if (isDone()) {
				return;
			} else {
				this.requireAlive();
				Atomics.wait(this.doorbell, 0, rings, pollMilliseconds);
			}
		}
	}

	failAll(): void {
		for (const id of this.listeners.keys()) {
			this.deliver({id, failure: deathReport});
		}
	}

	private requireAlive(): void {
		if (Atomics.load(this.rendezvous.shared, slot.state) !== threadState.listening) {
			throw new FileError(deathReport.code, deathReport.message);
		}
	}

	private deliver(reply: BucketReply): void {
		this.listeners.get(reply.id)?.(reply);
		this.listeners.delete(reply.id);
	}
}

const connections = new Map<string, Connection>();

const connect = (): Connection => getOrInsert(connections, threadKey(), () => new Connection());

/** No failure of a bucket says anything about a checkpoint, so each is a `FileError`. */
function valueOf({value, failure}: BucketReply): unknown {
	if (failure) {
		throw new FileError(failure.code, failure.message, failure.fields);
	}

	return value;
}

/** Starts a call. The function that it returns blocks until the result is there. */
export function startCall<Name extends Method>(
	method: Name,
	...parameters: Parameters<Service[Name]>
): () => Result<Name> {
	let reply: BucketReply | undefined;
	const connection = connect();
	connection.send(method, parameters, received => {
		reply = received;
	});
	return () => {
		if (!reply) {
			connection.blockUntil(() => reply !== undefined);
		}

		return valueOf(reply!) as Result<Name>;
	};
}

export function call<Name extends Method>(method: Name, ...parameters: Parameters<Service[Name]>): Result<Name> {
	return startCall(method, ...parameters)();
}

export async function callAsync<Name extends Method>(
	method: Name,
	...parameters: Parameters<Service[Name]>
): Promise<Result<Name>> {
	return valueOf(await connect().sendAndAwait(method, parameters)) as Result<Name>;
}
