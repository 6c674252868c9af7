// Signs that a save is still being copied, or that its copy was interrupted. Such a save may well pass every checksum.
import {groupBy} from '../core/collections.js';
import {listSome} from '../core/text.js';
import {shardName} from '../formats/hf/files.js';
import {withByteSource} from '../storage/byte-source.js';
import {basename, dirname, join} from '../storage/location.js';
import {type Problem, incomplete} from '../core/errors.js';
import {type Inventory, type InventoryFile, isTrainingState} from './inventory.js';
import {missingFactors} from './adapter.js';

/** What `signsInTraits` needs to know of a save, as plain data that can be stored. */
export type CopyTraits = {
	temporary: string[];
	holes: string[];
	/** The name of one file of each part. Empty if the save holds no checkpoint. */
	parts: Record<string, string>;
	/** How many files it has of each kind that every rank writes, such as `rng_state_#.pth`. */
	rankCounts: Record<string, number>;
	isWorldSizeUnknown?: boolean;
};

export function copyTraitsOf(inventory: Inventory): CopyTraits {
	const {files, parts} = inventory;
	return {
		temporary: copierFiles(files.map(({name}) => name)),
		holes: files.filter(file => isMostlyHole(file)).map(({name}) => name),
		parts: parts.length > 0 ? partsOf(inventory) : {},
		rankCounts: rankCountsOf(inventory),
		isWorldSizeUnknown: inventory.isWorldSizeUnknown,
	};
}

/** Each sign as a clause, such as `it lacks optimizer.pt, which the run's other saves have`. */
export function signsOfPartialCopy(save: Inventory, siblings: Inventory[]): string[] {
	const others = siblings.filter(({path}) => path !== save.path);
	return signsInTraits(copyTraitsOf(save), others.map(other => copyTraitsOf(other)));
}

/** As `signsOfPartialCopy`, with no file access. `siblings` must not include the save itself. */
export function signsInTraits(traits: CopyTraits, siblings: CopyTraits[]): string[] {
	const {temporary, holes: allHoles, parts} = traits;
	const others = siblings.filter(sibling => Object.keys(sibling.parts).length > 0);
	const missing = [
		...missingParts(parts, others.map(other => other.parts)).map(([, name]) => name),
		...kindsShortOfRanks(traits, others.map(other => other.rankCounts)).map(kind => `a rank's ${kind}`),
	];
	// A compressing filesystem also stores real zeros as a hole, but then it does so in every save.
	const holes = allHoles.filter(name => others.length === 0 || others.some(other => !other.holes.includes(name)));

	const signs: string[] = [];
	if (temporary.length > 0) {
		signs.push(`it holds ${listSome(temporary, 2)}, which an unfinished copy leaves`);
	}

	if (missing.length > 0) {
		signs.push(`it lacks ${listSome(missing, 3)}, which the run's other saves have`);
	}

	if (holes.length > 0) {
		signs.push(`most of ${listSome(holes, 2)} was never written`);
	}

	return signs;
}

function missingParts(own: Record<string, string>, others: Array<Record<string, string>>) {
	return Object.entries(others[0] ?? {}).filter(([part]) => !(part in own) && others.every(other => part in other));
}

/**
A change of world size changes the count of every kind at once, and a lost file the count of only one. But a loop that
died in mid-save also lacks the last ranks of every kind, so its fewer ranks count unless it records that world size.
*/
function kindsShortOfRanks(
	{rankCounts: own, isWorldSizeUnknown = false}: Pick<CopyTraits, 'rankCounts' | 'isWorldSizeUnknown'>,
	others: Array<Record<string, number>>,
): string[] {
	const kinds = Object.keys(own);
	const hasWitness = (size: number, other: Record<string, number>): boolean =>
		kinds.some(witness => own[witness] === size && other[witness] === size);
	const isShort = (kind: string, other: Record<string, number>): boolean =>
		own[kind]! < (other[kind] ?? 0) && (isWorldSizeUnknown || hasWitness(other[kind]!, other));
	// A rank with nothing to save may write no DCP file, and the metadata shows which ones are needed.
	return kinds.filter(kind => !kind.endsWith('.distcp'))
		.filter(kind => others.length > 0 && others.every(other => isShort(kind, other)));
}

/** The pipeline layers, experts and LoRA factors that all the siblings have and this save lacks. */
export function missingModelPieces(save: Inventory, siblings: Inventory[]): Problem[] {
	const others = siblings.filter(({parts}) => parts.length > 0).map(sibling => partsOf(sibling));
	const own = partsOf(save);
	const isPiece = (part: string): boolean => /(?:layer|expert)_\d+ weights$/.test(part);
	// Without any piece, it is a save of another kind, such as a merged model.
	const missing = Object.keys(own).some(part => isPiece(part)) ? missingParts(own, others) : [];
	const statement = 'is missing, and the run\'s other saves have it.';
	const files = missing.filter(([part]) => isPiece(part))
		.map(([, name]) => incomplete(join(save.base, name), statement).problem);
	return [...files, ...missingFactors(save, siblings)];
}

/** A file of each part that all the siblings have and this save lacks. Trainers go on without the RNG's state. */
export function partsNeededLikeSiblings(save: Inventory, siblings: Inventory[]): string[] {
	const others = siblings.filter(({parts}) => parts.length > 0);
	const parts = missingParts(partsOf(save), others.map(other => partsOf(other)));
	const own = {rankCounts: rankCountsOf(save), isWorldSizeUnknown: save.isWorldSizeUnknown};
	const kinds = kindsShortOfRanks(own, others.map(other => rankCountsOf(other)));
	const rngKinds = new Set(save.files.filter(({role}) => role === 'rng').map(({name}) => withoutNumbers(name)));
	return [
		...parts.filter(([part]) => !part.endsWith(' rng')).map(([, name]) => name),
		...kinds.filter(kind => !rngKinds.has(kind)).map(kind => `a rank's ${kind}`),
	];
}

const dataExtension = String.raw`\.(?:pt|pth|bin|pkl|ckpt|safetensors|distcp|json|metadata)`;
const copierPatterns = [
	// The names of rsync, then of rclone and the AWS CLI, then of gsutil, AzCopy, and download managers.
	new RegExp(String.raw`^\..*${dataExtension}\.[A-Za-z\d]{6}$`),
	new RegExp(String.raw`\.partial$|${dataExtension}\.[A-Fa-f\d]{8}$`),
	/_\.gstmp$|^\.azDownload-|\.(?:part|filepart|crdownload|aria2|incomplete)$/,
	new RegExp(String.raw`${dataExtension}\.te?mp$`),
];

/** The temporary files of a copying tool among a save's relative names. */
export function copierFiles(names: string[]): string[] {
	const isInPartialDirectory = (name: string): boolean => /(?:^|\/)(?:\.rsync-partial|\.~tmp~)\//.test(name);
	const hasTemporaryName = (name: string): boolean => copierPatterns.some(pattern => pattern.test(basename(name)));
	return names.filter(name => isInPartialDirectory(name) || hasTemporaryName(name));
}

const withoutNumbers = (name: string): string => name.replaceAll(/\d+/g, '#');

const neededFiles = ({files}: Inventory): InventoryFile[] =>
	files.filter(({role}) => role === 'weights' || isTrainingState(role));

// These number the pieces of a model, whatever the world size: DeepSpeed's pipeline layers, experts and universal
// parameters, and the further objects that a script registers with accelerate.
const modelPiece = /(?<![a-z])(?:layer|expert)_\d+|(?<=^|\/)zero(?:\/[^/]+){2}$/g;
const accelerateObject = /^(?:(?:pytorch_)?model(?:_fsdp)?|optimizer|scheduler|custom_checkpoint)_\d+(?=[./])/;

function piecesInNames(files: InventoryFile[]): (name: string) => string | undefined {
	const isAccelerates = files.some(({name}) => /^(?:random_states_|optimizer\.bin$|pytorch_model_fsdp)/.test(name));
	return name => (isAccelerates ? accelerateObject.exec(name)?.[0] : undefined) ?? name.match(modelPiece)?.join(' ');
}

/** A part is a role in a folder, so that saves with other step numbers or other counts of shards compare as equal. */
function partsOf(inventory: Inventory): Record<string, string> {
	const pieceIn = piecesInNames(inventory.files);
	return Object.fromEntries(neededFiles(inventory).map(({name, role}) =>
		[`${withoutNumbers(dirname(name))} ${pieceIn(name) ?? ''} ${role}`, name]));
}

function rankCountsOf(inventory: Inventory): Record<string, number> {
	const pieceIn = piecesInNames(inventory.files);
	const isOfRank = (name: string): boolean => name.endsWith('.distcp')
		|| (pieceIn(name) === undefined && /rank_?\d|\d\.\w+$/.test(name) && !shardName.test(name));
	const kinds = groupBy(neededFiles(inventory).filter(({name}) => isOfRank(name)), ({name}) => withoutNumbers(name));
	return Object.fromEntries([...kinds].map(([kind, files]) => [kind, files.length]));
}

// Below this, a filesystem may keep the data in the inode, and allocate nothing.
const smallestHole = 16_384;
const samples = 32;
const sampleBytes = 256;

/** A filesystem that compresses also allocates less than a file's size, but only a hole reads as zeros. */
function isMostlyHole({path, size, allocatedBytes, role}: InventoryFile): boolean {
	const isSparse = size >= smallestHole && allocatedBytes !== undefined && allocatedBytes < size / 2;
	if (!isSparse || (role !== 'weights' && role !== 'optimizer')) {
		return false;
	}

	const stride = Math.floor(size / samples);
	const blocks = withByteSource({path, size}, source =>
		Array.from({length: samples}, (_, index) => source.read(index * stride, sampleBytes)));
	return blocks.filter(block => block.every(byte => byte === 0)).length > samples / 2;
}
