// Importing this gives the process a state directory of its own.
import '../../helpers/runs.js'; // eslint-disable-line import-x/no-unassigned-import
import {until} from '../../helpers/watcher.js';
import {Watcher} from '#source/watch/watcher.js';

/** Runs a watcher in this process. Its `until` resolves to the first snapshot that passes a test. */
export function watchInProcess(t, options) {
	const watcher = new Watcher({stallAfter: 120, jobs: 1, memoryFloor: 0, ...options});
	const running = watcher.run();
	t.teardown(async () => {
		watcher.stop();
		await running;
	});

	const describe = () => JSON.stringify(watcher.getSnapshot()?.jobs);
	const passing = isWanted => {
		const snapshot = watcher.getSnapshot();
		return snapshot && isWanted(snapshot) && snapshot;
	};

	return {
		rescan: watcher.rescan,
		verify: watcher.verify,
		cancelJob: watcher.cancelJob,
		retryJob: watcher.retryJob,
		getOwed: watcher.getOwed,
		until: async isWanted => until(() => passing(isWanted), describe),
	};
}
