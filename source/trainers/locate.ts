// From whatever users point at to the place that holds the data. It reads listings and a few bytes, never a whole header.
import path from 'node:path';
import {isLegacyTorch, isSafetensors, isZip} from '../codecs/signatures.js';
import {readText} from '../codecs/json.js';
import {readHead} from '../storage/byte-source.js';
import {
	describeFile, exists, isDirectory, isFile, listDirectory,
} from '../storage/files.js';
import {nestedTag} from '../formats/deepspeed/files.js';
import {isStateFile} from '../formats/energon/files.js';
import {energon} from '../formats/energon/read.js';
import {forge} from '../formats/forge/read.js';
import {
	chooseManifest, isManifestName, isRepository, repositoryOf,
} from '../formats/forge/repository.js';
import type {Format} from '../formats/format.js';
import {hf, torch} from '../formats/hf/read.js';
import {staysInside} from '../formats/reading/names.js';

export type Place = {
	format: Format;
	path: string;
	/** The roles beside the one that was taken, such as verl's critic. */
	otherRoles?: string[];
};

const roles = ['actor', 'policy', 'critic', 'ref'];
const innerDirectories = ['model_and_optim', 'weights', 'model', 'sharded', 'dcp'];

export const trackers = new Map<string, (text: string) => string[]>([
	['latest', text => [text]],
	['latest_universal', text => [text]],
	['latest_checkpointed_iteration.txt', text => [`global_step_${text}`, `iter_${text.padStart(7, '0')}`, text]],
]);

export class Locator {
	private readonly formats: Format[];

	constructor(formats: Format[]) {
		this.formats = formats;
	}

	/** `key` may name a role. */
	locate(source: string, key?: string): Place | undefined {
		if (trackers.has(path.basename(source)) && isFile(source)) {
			return this.locate(path.dirname(source), key);
		}

		return this.around(source) ?? (isDirectory(source) ? this.inside(source, key, 3) : locateFile(source));
	}

	private claim(directory: string, names = listDirectory(directory)): Place | undefined {
		const format = this.formats.find(each => each.claims(names, directory));
		return format && {format, path: format === forge ? chooseManifest(directory) : directory};
	}

	// One rank's file must never pass for the whole model, so a part stands for the checkpoint around it.
	private around(source: string): Place | undefined {
		const name = path.basename(source);
		const parent = path.dirname(source);
		if (/^rank_\d+$/.test(path.basename(parent))) {
			return this.around(parent);
		}

		if (isDirectory(source) && /^(?:global_step\d+|pytorch_model(?:_fsdp_\d+)?|optimizer_\d+)$/.test(name)) {
			const names = listDirectory(parent);
			const isNested = name.startsWith('global_step') || name === 'pytorch_model'
				? nestedTag(names, parent) === name
				: names.some(each => /^(?:optimizer_\d+|trainer_state\.json|random_states_\d+\.pkl)$/.test(each));
			return isNested ? this.claim(parent, names) : undefined;
		}

		const owners = exists(source) ? this.formats.filter(format => format.parts?.test(name)) : [];
		const names = owners.length > 0 ? listDirectory(parent) : [];
		const format = owners.find(each => each.claims(names, parent));
		return format && (this.around(parent) ?? {format, path: parent});
	}

	private inside(directory: string, key: string | undefined, depth: number): Place | undefined {
		const names = listDirectory(directory);
		const own = this.claim(directory, names);
		if ((own !== undefined && own.format !== energon) || depth === 0) {
			return own;
		}

		const enter = (name: string): Place | undefined => staysInside(name) && isDirectory(path.join(directory, name)) ? this.inside(path.join(directory, name), key, depth - 1) : undefined;
		const found = roles.filter(role => names.includes(role)).flatMap(role => {
			const place = enter(role);
			return place ? [{role, place}] : [];
		});
		const chosen = found.find(({role}) => role === key) ?? found[0];
		if (chosen) {
			return {...chosen.place, otherRoles: found.filter(each => each !== chosen).map(({role}) => role)};
		}

		const tracked = [...trackers].flatMap(([name, candidates]) => names.includes(name) ? trackedBy(path.join(directory, name), candidates) : []);
		for (const name of [...innerDirectories.filter(each => names.includes(each)), ...tracked]) {
			const place = enter(name);
			if (place) {
				return place;
			}
		}

		return own;
	}
}

// Some trainers make `latest` a link to the newest step.
function trackedBy(file: string, candidates: (text: string) => string[]): string[] {
	return (describeFile(file)?.size ?? Infinity) < 4096 ? candidates(readText(file).trim()).filter(name => name !== '' && name !== '.') : [path.basename(file)];
}

function locateFile(source: string): Place | undefined {
	const file = describeFile(source);
	if (!file) {
		return undefined;
	}

	if (isManifestName(path.basename(source)) && isRepository(listDirectory(repositoryOf(source)), repositoryOf(source))) {
		return {format: forge, path: source};
	}

	const head = readHead(file, 64);
	if (source.endsWith('.safetensors') || (head.length > 8 && isSafetensors(head))) {
		return {format: hf, path: source};
	}

	// A file that is cut, or a Git LFS pointer, has only its name to go by.
	const isTorch = (isZip(head) && !/\.(?:zip|npz|jar|whl|xlsx|docx)$/.test(source)) || isLegacyTorch(head) || (/\.(?:pt|pth|bin|ckpt)$/.test(source) && head.toString('latin1', 0, 4) !== 'GGUF');
	return isTorch ? {format: isStateFile(source) ? energon : torch, path: source} : undefined;
}
