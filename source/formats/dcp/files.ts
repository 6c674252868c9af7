// The names of the files that torch.distributed.checkpoint writes.

export const metadataName = '.metadata';

/** With `use_collectives=False`, each rank writes metadata of its own. */
export const rankMetadataFile = /^__(\d+)\.metadata$/;

/** HuggingFaceStorageWriter's files. The numbers are the rank plus one, the file's index, and the count of indices. */
export const shardFile = /^shard-(\d+)-model-(\d+)-of-(\d+)\.safetensors$/;

export const rankOfDataFile = (name: string): number => Number(/^__(\d+)_\d+\.distcp$/.exec(name)?.[1] ?? 0);

export const isMetadataFile = (name: string): boolean => name === metadataName || rankMetadataFile.test(name);

/** Whether FileSystemWriter writes a file of this name. */
export const isDistcpFile = (name: string): boolean => isMetadataFile(name) || name.endsWith('.distcp');

export const isDcpFile = (name: string): boolean => isDistcpFile(name) || shardFile.test(name);
