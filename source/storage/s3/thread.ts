// The entry point of the thread that makes every request to a bucket. Only this thread loads the AWS packages.
import process from 'node:process';
import {BroadcastChannel, workerData} from 'node:worker_threads';
import {reportOf} from '../../core/errors.js';
import {type Call, type Greeting, type Rendezvous, type BucketReply, slot, threadState} from './messages.js';
import {service} from './thread/service.js';

const {channelName, shared} = workerData as Rendezvous;

function announce(state: bigint): void {
	Atomics.store(shared, slot.state, state);
	Atomics.notify(shared, slot.state);
}

function listen(name: string, onMessage: (message: unknown) => unknown): BroadcastChannel {
	const channel = new BroadcastChannel(name);
	// eslint-disable-next-line unicorn/prefer-add-event-listener -- Node's types give the channel no such method.
	channel.onmessage = event => {
		onMessage((event as {data: unknown}).data);
	};

	return channel;
}

async function answer({id, method, parameters}: Call): Promise<BucketReply> {
	try {
		const operation = service[method as keyof typeof service] as (...parameters: unknown[]) => unknown;
		return {id, value: await operation(...parameters)};
	} catch (error) {
		return {id, failure: reportOf(error)};
	}
}

function serve({channelName, doorbell}: Greeting): void {
	const ring = (): void => {
		Atomics.add(doorbell, 0, 1);
		Atomics.notify(doorbell, 0);
	};

	const channel = listen(channelName, async call => {
		channel.postMessage(await answer(call as Call));
		ring();
	});
	ring();
}

process.on('exit', () => {
	announce(threadState.dead);
});
listen(channelName, greeting => {
	serve(greeting as Greeting);
});
announce(threadState.listening);
