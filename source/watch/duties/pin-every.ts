// Pins the milestones of a run.
import {pinCommand} from '../../api/pin.js';
import {keptDirectory} from '../../runs/root.js';
import {stepOf} from '../../runs/save.js';
import type {Attempt, DutyRule, DutySite} from './duty.js';
import {mainSaves} from './saves.js';

export const keptDirectoryOf = ({host, root}: DutySite): string => host.options.keptDir ?? keptDirectory(root);

export async function runPinJob(attempt: Attempt, bestBy?: string): Promise<undefined> {
	const keptDir = keptDirectoryOf(attempt.facts.site);
	await attempt.require('pin', pinCommand, {src: attempt.source, keptDir, bestBy});
	return undefined;
}

export function pinEveryRule(steps: number, site: DutySite): DutyRule {
	const {host, runPath} = site;
	return {
		kind: 'pin-every',
		target: `${steps} ${keptDirectoryOf(site)}`,
		label: 'pin',
		tasksOf({saves, run}) {
			const main = mainSaves(saves, run);
			const row = main.at(-1)?.row;
			if (row && stepOf(row.save) === undefined) {
				const message = `${row.save.name} records no step, so the milestones to pin are not known`;
				host.alert({kind: 'skipped', key: `no step ${runPath}`, message, row, run: runPath}, {isFailure: true});
			}

			const milestones = main.filter(({row}) => (stepOf(row.save) ?? Number.NaN) % steps === 0);
			return milestones.map(save => ({save, perform: runPinJob}));
		},
	};
}
