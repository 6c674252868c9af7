// The names of the files that torch.distributed.checkpoint writes.

export const metadataName = '.metadata';

/** With `use_collectives=False`, each rank writes metadata of its own. */
export const rankMetadataFile = /^__(\d+)\.metadata$/;

/** HuggingFaceStorageWriter's files. The numbers are the rank plus one, the file's index, and the count of indices. */
export const shardFile = /^shard-(\d+)-model-(\d+)-of-(\d+)\.safetensors$/;

export const rankOfDataFile = (name: string): number => Number(/^__(\d+)_\d+\.distcp$/.exec(name)?.[1] ?? 0);

/** Whether FileSystemWriter writes a file of this name. */
export function isDistcpFile(name: string): boolean {
	return name === metadataName || name.endsWith('.distcp') || rankMetadataFile.test(name);
}

export const isDcpFile = (name: string): boolean => isDistcpFile(name) || shardFile.test(name);
