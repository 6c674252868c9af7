// Keeps the average of the last good saves up to date. Those saves are held for the next one.
import {averageCommand} from '../../api/average.js';
import {Duties} from '../../runs/ledger/duties.js';
import {entriesInAsync, statAsync} from '../../storage/async-files.js';
import {join} from '../../storage/location.js';
import {type Attempt, type DutyRule, type DutySite, type DutyTask, folderFor} from './duty.js';
import {type DutySave, lastGood, mainSaves, sourceOf} from './saves.js';

export function averageRule(directory: string, count: number, site: DutySite): DutyRule {
	const folder = folderFor(directory, site);
	const isInFolder = site.host.options.exportOptions?.to === 'gguf' && !folder.endsWith('.gguf');
	const destination = isInFolder ? join(folder, 'average.gguf') : folder;
	return {
		kind: 'average',
		target: destination,
		label: 'average',
		isForRun: true,
		tasksOf({saves, run, snapshot}) {
			const main = mainSaves(saves, run);
			const inputs = main.slice(-count);
			const average: DutyTask = {
				save: inputs.at(-1)!,
				inputs,
				// Not by its inputs, or it would be made again from older saves once the newer ones have gone.
				occasion: String(count),
				perform: async attempt => averageInto(destination, inputs, attempt),
			};
			const reserves = snapshot.state === 'finished' ? [] : lastGood(main, count);
			return [...inputs.length === count ? [average] : [], ...reserves.map(save => ({save}))];
		},
	};
}

async function averageInto(destination: string, inputs: DutySave[], attempt: Attempt): Promise<undefined> {
	const {site, task} = attempt.facts;
	// Only a destination that was free when this run's first average began is ever replaced.
	const ofRun = new Duties(site.ledger, {name: '', identity: 'run', writtenAt: 0});
	const ownership = {...task.duty, occasion: 'owned'};
	if (await isFree(destination)) {
		await ofRun.record(ownership);
	} else if (!await ofRun.outcomeOf(ownership)) {
		throw attempt.failure(`${destination} already exists, and is not known as this run's average. Move it away.`);
	}

	const checkpoints = inputs.map(save => sourceOf(save));
	const values = {...site.host.options.exportOptions, checkpoints, output: destination, overwrite: true};
	await attempt.require('average', averageCommand, values);
	return undefined;
}

async function isFree(destination: string): Promise<boolean> {
	const stats = await statAsync(destination);
	const entries = stats?.kind === 'directory' ? await entriesInAsync(destination) : undefined;
	return !stats || entries?.length === 0;
}
