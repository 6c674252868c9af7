// The thread on which the watcher reads logs. It answers each request in turn.
import {parentPort} from 'node:worker_threads';
import {getOrInsert} from '../../core/collections.js';
import {continuedMarks} from '../../saves/metrics.js';
import type {LineageQuestion} from '../lineage.js';
import {LogReader} from './reader.js';
import type {LogRequest, RunLog} from './run-log.js';

export type LogQuery = {
	run: string;
	/** Absent if it is the same as the last for that run, which may list thousands of saves. */
	request?: LogRequest;
	questions: LineageQuestion[];
};

export type LogReply = {
	/** Absent if nothing has changed since the last reply for that run. */
	log?: RunLog;
	/** For each of the questions. One that could not be answered has an empty list. */
	answers: boolean[][];
};

type FollowedRun = {reader: LogReader; request: LogRequest; sent?: RunLog};

const runs = new Map<string, FollowedRun>();

parentPort!.on('message', ({run, request, questions}: LogQuery) => {
	const followed = getOrInsert(runs, run, (): FollowedRun => ({reader: new LogReader(), request: request!}));
	followed.request = request ?? followed.request;
	const log = followed.reader.read(followed.request);
	const reply: LogReply = {
		log: log === followed.sent ? undefined : log,
		answers: questions.map(each => answer(each)),
	};
	parentPort!.postMessage(reply);
	followed.sent = log;
});

function answer({path, marks}: LineageQuestion): boolean[] {
	try {
		return continuedMarks(path, marks);
	} catch {
		// The save has been rotated away, or is damaged. Its own row says which.
		return [];
	}
}
