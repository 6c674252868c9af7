// From whatever path a user gives to the place that holds the data. It reads listings and a few bytes, but no header.
import {isLegacyTorch, isSafetensors, isZip} from '../formats/codecs/signatures.js';
import {readHead} from '../storage/byte-source.js';
import {describeFile, exists, isDirectory, isFile, listDirectory} from '../storage/files.js';
import {basename, dirname, join} from '../storage/location.js';
import {nestedTag} from '../formats/deepspeed/files.js';
import {isStateFile} from '../formats/energon/files.js';
import {energon} from '../formats/energon/read.js';
import {forge} from '../formats/forge/read.js';
import {chooseManifest, isManifestName, isRepository, repositoryOf} from '../formats/forge/repository.js';
import type {Format} from '../formats/format.js';
import {magic as ggufMagic} from '../formats/gguf/layout.js';
import {gguf} from '../formats/gguf/read.js';
import {hf, torch} from '../formats/hf/read.js';
import {staysInside} from '../formats/reading/names.js';
import {formats} from '../formats/index.js';
import {configName} from '../formats/hf/config.js';
import {listWeightSets} from '../formats/hf/files.js';
import {isTrackerName, isNamedAsSave, stepFromName} from './names.js';
import {trainers, finalNameOf} from './table.js';
import {readTracker} from './trackers.js';

export type CheckpointPlace = {
	format: Format;
	path: string;
	/** As in `OpenOptions`. */
	entry?: string;
	/** Where a save holds several models, the one that was taken, such as verl's actor. */
	role?: {name: string; path: string; missingMain: string | undefined};
	/** The save's other models, such as verl's critic. */
	otherRoles?: string[];
};

// Enough for a run's tracker to lead to global_step_1/actor/model/huggingface.
const deepestSearch = 4;

/** `key` may name one of a save's roles. */
export function locate(source: string, key?: string): CheckpointPlace | undefined {
	if (isTrackerName(basename(source)) && isFile(source)) {
		return locate(dirname(source), key);
	}

	const around = locateAround(source);
	return around ?? (isDirectory(source) ? locateInside(source, key, deepestSearch) : locateFile(source));
}

const mayBeSave = (name: string): boolean => isNamedAsSave(name) || stepFromName(name) !== undefined;

function claim(directory: string, names: string[]): CheckpointPlace | undefined {
	const entry = names.find(name => trainers.some(({weightsFile}) => weightsFile?.test(name)));
	if (entry !== undefined && listWeightSets(names).length === 0 && isFile(join(directory, entry))) {
		return {format: torch, path: directory, entry};
	}

	const format = formats.find(each => each.claims(names, directory, mayBeSave(basename(directory))));
	return format && {format, path: format === forge ? chooseManifest(directory) : directory};
}

/** One rank's file must never pass for the whole model, so a piece of a checkpoint leads to the directory around it. */
function locateAround(source: string): CheckpointPlace | undefined {
	const name = basename(source);
	const parent = dirname(source);
	if (/^rank_\d+$/.test(basename(parent))) {
		return locateAround(parent);
	}

	const isDeepspeedTag = /^(?:global_step\d+|pytorch_model)$/.test(name);
	const isAccelerateFolder = /^(?:pytorch_model_fsdp|optimizer)_\d+$/.test(name);
	if ((isDeepspeedTag || isAccelerateFolder) && isDirectory(source)) {
		const siblings = listDirectory(parent);
		const isInSave = isDeepspeedTag
			? nestedTag(siblings, parent) === name
			: siblings.some(sibling => /^(?:optimizer_\d+|trainer_state\.json|random_states_\d+\.pkl)$/.test(sibling));
		return isInSave ? claim(parent, siblings) : undefined;
	}

	const owners = formats.filter(format => format.parts?.test(name));
	const siblings = owners.length > 0 && exists(source) ? listDirectory(parent) : undefined;
	const format = siblings && owners.find(owner => owner.claims(siblings, parent, mayBeSave(basename(parent))));
	return format && (locateAround(parent) ?? {format, path: parent});
}

function locateInside(directory: string, key: string | undefined, depth: number): CheckpointPlace | undefined {
	const names = listDirectory(directory);
	const own = claim(directory, names);
	// Dataloader state counts only if there are no weights in a folder beside it.
	if ((own !== undefined && own.format !== energon) || depth === 0) {
		return own;
	}

	const enter = (name: string): CheckpointPlace | undefined => {
		const folder = join(directory, name);
		return staysInside(name) && isDirectory(folder) ? locateInside(folder, key, depth - 1) : undefined;
	};

	for (const {modelFolders: roles = []} of trainers) {
		const found = roles.filter(role => names.includes(role)).map(role => ({role, place: enter(role)}))
			.filter(({place}) => place !== undefined);
		const chosen = found.find(({role}) => role === key) ?? found[0];
		if (chosen) {
			const missingMain = found[0]!.role === roles[0] ? undefined : roles[0];
			return {
				...chosen.place!,
				role: {name: chosen.role, path: join(directory, chosen.role), missingMain},
				otherRoles: found.filter(other => other !== chosen).map(({role}) => role),
			};
		}
	}

	// From the end of the table, so that verl's gathered copy in huggingface/ is the last resort.
	const weightsFolders = new Set(trainers.toReversed().flatMap(trainer => trainer.weightsFolders ?? []));
	// Some trainers make `latest` a link to the newest save, and not a file that names it.
	const trackerNames = names.filter(name => isTrackerName(name));
	const tracked = trackerNames.flatMap(name => [...readTracker(join(directory, name)), name]);
	for (const name of [...[...weightsFolders].filter(folder => names.includes(folder)), ...tracked]) {
		const place = enter(name);
		if (place) {
			return place;
		}
	}

	// `save_pretrained` writes the config before the weights.
	const hasBegun = names.includes(configName) && trainers.some(({savesModelDirectory, saveName}) =>
		savesModelDirectory === true && saveName.test(finalNameOf(basename(directory))));
	return own ?? (hasBegun ? {format: hf, path: directory} : undefined);
}

function locateFile(source: string): CheckpointPlace | undefined {
	const file = describeFile(source);
	if (!file) {
		return undefined;
	}

	if (isManifestName(basename(source)) && isRepository(listDirectory(repositoryOf(source)), repositoryOf(source))) {
		return {format: forge, path: source};
	}

	const head = readHead(file, 64);
	if (source.endsWith('.gguf') || head.toString('latin1', 0, 4) === ggufMagic) {
		return {format: gguf, path: source};
	}

	if (source.endsWith('.safetensors') || (head.length > 8 && isSafetensors(head))) {
		return {format: hf, path: source};
	}

	const isTorchZip = isZip(head) && !/\.(?:zip|npz|jar|whl|xlsx|docx)$/.test(source);
	// A file that was cut short, or a Git LFS pointer, can be known only by its name.
	const hasTorchName = /\.(?:pt|pth|bin|ckpt)$/.test(source);
	if (!isTorchZip && !isLegacyTorch(head) && !hasTorchName) {
		return undefined;
	}

	return {format: isStateFile(source) ? energon : torch, path: source};
}
