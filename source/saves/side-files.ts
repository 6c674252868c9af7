// The files beside a checkpoint's data, which a conversion copies along. The inventory's rules give their roles.
import type {SideFile} from '../core/checkpoint.js';
import {DamageError, LimitError} from '../core/errors.js';
import {readJson} from '../formats/codecs/json.js';
import {isCutSignature, isZip} from '../formats/codecs/signatures.js';
import type {Format, OpenCheckpoint} from '../formats/format.js';
import {configIn} from '../formats/hf/config.js';
import {isStandardName, standardEntry} from '../formats/hf/files.js';
import {takeContainer, takeFile} from '../formats/reading/add-files.js';
import type {CheckpointBuilder} from '../formats/reading/builder.js';
import {type FileRole, isTrainingState, roleBy} from '../formats/roles.js';
import {readHead} from '../storage/byte-source.js';
import {describeFile, isFile, linkStatOf, listDirectory, statOf} from '../storage/files.js';
import {basename, dirname, join} from '../storage/location.js';
import {chatTemplates, findModelFiles} from './inventory/model-files.js';
import {enclosingSave} from './names.js';
import {trainersAt} from './table.js';
import type {Trainer} from './trainer.js';

type FoundFile = {name: string; path: string; role: FileRole};

export type SideFileOptions = {
	/** Whether an entry, by its relative name, is the checkpoint's own data. */
	isData: (name: string) => boolean;
	/** Enters every folder. By default only those of dataloaders and chat templates are entered. */
	isDeep?: boolean;
	trainers?: Trainer[];
};

function findFiles(directory: string, options: SideFileOptions): FoundFile[] {
	const {isData, isDeep = false, trainers = trainersAt(enclosingSave(directory))} = options;
	const fileRules = trainers.flatMap(({files = []}) => files);
	const folderRules = trainers.flatMap(({folders = []}) => folders);
	const walk = (prefix: string, isDataloader: boolean): FoundFile[] => {
		const entries = listDirectory(join(directory, prefix));
		const {roles} = findModelFiles(join(directory, prefix), entries);
		return entries.filter(entry => !entry.startsWith('.') && !isData(prefix + entry)).flatMap(entry => {
			const [name, path] = [prefix + entry, join(directory, prefix + entry)];
			const kind = statOf(path)?.kind;
			if (kind !== 'directory') {
				const role = roleBy(fileRules, entry)
					?? roles.get(entry)
					?? roleBy([chatTemplates], join(basename(prefix), entry));
				return kind === 'file' ? [{name, path, role: role ?? (isDataloader ? 'dataloader' : 'stranger')}] : [];
			}

			const holdsDataloader = isDataloader || roleBy(folderRules, entry) === 'dataloader';
			const isWanted = isDeep || holdsDataloader || entry === 'additional_chat_templates';
			// A link to a directory could lead in a circle.
			return isWanted && linkStatOf(path)?.kind !== 'link' ? walk(`${name}/`, holdsDataloader) : [];
		});
	};

	return walk('', false);
}

function asSideFile(file: FoundFile): SideFile {
	const role = (['config', 'tokenizer', 'scheduler', 'rng', 'dataloader'] as const).find(each => each === file.role);
	return {...file, role: role ?? (file.role === 'code' ? 'config' : 'other')};
}

export const isModelFile = ({role}: SideFile): boolean => role === 'config' || role === 'tokenizer';

export function listSideFiles(directory: string, options: SideFileOptions): SideFile[] {
	return findFiles(directory, options).map(file => asSideFile(file));
}

/** The config and tokenizer files in a directory. */
export function listModelFiles(directory: string): SideFile[] {
	return listSideFiles(directory, {isData: () => false, trainers: []}).filter(file => isModelFile(file));
}

/** Lists a checkpoint's side files, and adds the checksums of those that hold training state to its file table. */
export function takeSideFiles(
	builder: CheckpointBuilder,
	{path, isData, weightsFile = '', format}: OpenCheckpoint,
	{trainers, ownsFolders}: Pick<Format, 'ownsFolders'> & {trainers: Trainer[]},
): SideFile[] {
	if (!isData) {
		return format === 'hf' || format === 'torch' ? modelFilesBeside(path) : [];
	}

	const files = findFiles(path, {isData, isDeep: ownsFolders, trainers});
	const taken = new Set(builder.fileTable.files.map(file => file.path));
	for (const file of files.filter(each => !taken.has(each.path))) {
		if (isStateArchive(file)) {
			builder.attempt(() => {
				takeContainer(builder, takeFile(builder, {path: file.path}));
			});
		} else if (file.role === 'config' && file.name.endsWith('.json')) {
			reportIfCut(builder, file.path);
		}
	}

	const inSubfolder = weightsFile.includes('/') ? listModelFiles(dirname(join(path, weightsFile))) : [];
	const own = files.filter(file => !inSubfolder.some(({name}) => name === file.name));
	return [...inSubfolder, ...own.map(file => asSideFile(file))];
}

/** The config and tokenizer files beside a single file, if they describe it. */
function modelFilesBeside(file: string): SideFile[] {
	const directory = dirname(file);
	if (isStandardName(basename(file))) {
		return listModelFiles(directory);
	}

	// A config.json may also be a training script's settings, or belong to the directory's own model.safetensors.
	const values = configIn(directory)?.values ?? {};
	const isModelConfig = ['model_type', 'architectures', '_class_name'].some(key => key in values);
	const hasConfig = isModelConfig || isFile(join(directory, 'adapter_config.json'));
	return hasConfig && standardEntry(listDirectory(directory)) === undefined ? listModelFiles(directory) : [];
}

/** Whether a file is training state that torch.save wrote, or began to write. */
function isStateArchive({path, role}: FoundFile): boolean {
	// An optimizer's file is parsed for its tensors when the whole save is opened.
	const isState = isTrainingState(role) && role !== 'optimizer';
	const file = isState && /\.(?:pt|pth|bin|pkl)$/.test(path) ? describeFile(path) : undefined;
	const head = file && readHead(file, 4);
	return head !== undefined && (isZip(head) || (head.length < 4 && isCutSignature(head)));
}

// A config that stops short shows an unfinished save or copy. With a typing error, the weights can still be converted.
function reportIfCut(builder: CheckpointBuilder, file: string): void {
	try {
		readJson(file);
	} catch (error) {
		if (!(error instanceof DamageError)) {
			throw error;
		}

		if (error.problem.status === 'incomplete' || error instanceof LimitError) {
			builder.report(error);
		}
	}
}
