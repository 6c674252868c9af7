import path from 'node:path';
import {UserError} from '../../checkpoint/errors.js';
import {op} from '../../codecs/pickle/opcodes.js';
import {readHead} from '../../storage/byte-source.js';
import {describeFile, listDirectory} from '../../storage/files.js';
import type {Format, OpenCheckpoint, OpenOptions} from '../format.js';
import type {Leaf} from '../nested/leaves.js';
import {readState} from '../nested/state.js';
import {stepFromDirectory} from '../step.js';
import {CheckpointBuilder} from '../reading/builder.js';
import {takeSideFiles} from '../reading/side-files.js';
import {readTrainerState} from '../reading/trainer-state.js';
import {metadataName, readDistcp} from './distcp.js';
import {readShardFiles, shardFile} from './safetensors.js';

const modelDirectory = /^pytorch_model_fsdp_(\d+)$/;
const optimizerDirectory = /^optimizer_\d+$/;

const isDataFile = (name: string): boolean => name === metadataName || name.endsWith('.distcp') || shardFile.test(name);

export const dcp: Format = {
	name: 'dcp',
	claims: (names, directory) => names.some(name => name === metadataName ? mayBePickle(path.join(directory, name)) : isDataFile(name) || modelDirectory.test(name)),
	parts: new RegExp(String.raw`^\.metadata$|\.distcp$|${shardFile.source}`),
	open,
};

// Other tools keep a .metadata in their projects too.
function mayBePickle(file: string): boolean {
	const described = describeFile(file);
	return described !== undefined && (readHead(described, 1)[0] ?? op.PROTO) === op.PROTO;
}

function open(directory: string, options: OpenOptions): OpenCheckpoint {
	const builder = new CheckpointBuilder();
	const names = listDirectory(directory);
	const record = readTrainerState(builder, directory, names);
	const stepByName = stepFromDirectory(directory);
	let found: Pick<OpenCheckpoint, 'weights'> & Partial<OpenCheckpoint>;
	if (names.some(name => shardFile.test(name)) && !names.includes(metadataName)) {
		found = {...readShardFiles(builder, directory, names), step: stepByName, hasInferredShapes: true};
	} else {
		const isPair = !names.some(name => isDataFile(name));
		const {leaves, worldSize} = isPair ? readPair(builder, directory, names, options.key) : readDistcp(builder, directory);
		found = {...readState(builder, leaves, {key: isPair ? undefined : options.key, stepByName}), worldSize};
	}

	return builder.finish({
		format: 'dcp',
		path: directory,
		...found,
		step: record.step ?? found.step,
		loss: record.loss ?? found.loss,
		sideFiles: takeSideFiles(builder, directory, {isData: name => isDataFile(name) || /\.(?:safetensors|index\.json)$|model.*\.bin$|^metadata\.json$/.test(name)}),
	});
}

// Accelerate saves each model and each optimizer as a checkpoint of its own, side by side.
function readPair(builder: CheckpointBuilder, directory: string, names: string[], key: string | undefined): {leaves: Leaf[]; worldSize: number} {
	const models = names.filter(name => modelDirectory.test(name));
	const chosen = key === undefined || key === 'model' ? models[0] : models.find(name => name === key);
	if (chosen === undefined) {
		throw new UserError('uncoded', `There are no weights under ${key}. --key may be ${models.join(', ')}.`);
	}

	if (key === undefined && models.length > 1) {
		builder.warnings.push(`Took the weights in ${chosen}. There are others in ${models.slice(1).join(', ')}, which --key picks.`);
	}

	const {leaves, worldSize} = readDistcp(builder, path.join(directory, chosen));
	const ownOptimizer = `optimizer_${modelDirectory.exec(chosen)![1]}`;
	// The other models and optimizers are read too, so that their checksums are checked.
	const rest = names.filter(name => name !== chosen && (modelDirectory.test(name) || optimizerDirectory.test(name))).flatMap(name => {
		const read = builder.attempt(() => readDistcp(builder, path.join(directory, name)).leaves);
		return name === ownOptimizer ? read ?? [] : [];
	});
	return {leaves: [...leaves, ...rest], worldSize};
}
