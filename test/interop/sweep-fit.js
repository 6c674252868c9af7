// The sweep's test of the fit check. It reads only the headers of what save_pretrained wrote.
import path from 'node:path';
import {crc32} from 'node:zlib';
import {checkFit} from '#source/models/fit/check.js';
import {readModelFiles} from '#source/models/model-files.js';
import {openCheckpoint} from '#source/saves/open.js';

const trialsPerClass = 8;

const damages = {
	removed: (tensors, victim) => tensors.filter(tensor => tensor !== victim),
	resized(tensors, victim, random) {
		const axis = random % Math.max(1, victim.shape.length);
		const shape = victim.shape.with(axis, victim.shape[axis] + 1);
		return tensors.map(tensor => tensor === victim ? {...tensor, shape} : tensor);
	},
};

/** What the check says against a class as it was saved, and whether it notices each damage to a random tensor. */
export async function judgeFit(folder, seed) {
	const saved = openCheckpoint(path.join(folder, 'reference'));
	const check = async tensors => checkFit({...readModelFiles(saved), tensors, warnings: [], details: {}}, {});
	const whole = await check(saved.weights);
	const candidates = saved.weights.filter(({shape}) => shape.length > 0);
	const runTrial = async (kind, damage, trial) => {
		const random = crc32(`${seed} ${path.basename(folder)} ${kind} ${trial}`);
		const victim = candidates[random % candidates.length];
		const {misfits, repairs} = await check(damage(saved.weights, victim, Math.floor(random / candidates.length)));
		return {kind, tensor: victim.name, isCaught: misfits.length > 0 || repairs.length > whole.repairs.length};
	};

	const trials = Object.entries(damages).flatMap(([kind, damage]) =>
		Array.from({length: trialsPerClass}, async (_, trial) => runTrial(kind, damage, trial)));
	const alarms = [...whole.misfits.map(({message}) => message), ...whole.model.warnings];
	return {alarms, trials: await Promise.all(trials)};
}

/** For each kind of damage, the share of the trials in which it was caught. */
export function sharesCaught(trials) {
	return Object.keys(damages).map(kind => {
		const alike = trials.filter(trial => trial.kind === kind);
		return {kind, share: alike.filter(({isCaught}) => isCaught).length / alike.length};
	});
}
