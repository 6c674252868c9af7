import {currentRendezvous} from './bridge.js';
import {slot} from './messages.js';

/** `bytes` are those that were downloaded, which is what the services charge for. Every retry counts as a request. */
export type Traffic = {requests: number; bytes: number};

/** What this process has asked of buckets so far. */
export function bucketTraffic(): Traffic {
	const shared = currentRendezvous()?.shared;
	const count = (index: number): number => shared ? Number(Atomics.load(shared, index)) : 0;
	return {requests: count(slot.requests), bytes: count(slot.bytes)};
}
