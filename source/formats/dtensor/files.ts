// The files that verl's FSDPCheckpointManager writes: three for each rank, and a config.

export type FileKind = 'model' | 'optim' | 'extra_state';

export const rankFile = /^(model|optim|extra_state)_world_size_(\d+)_rank_(\d+)\.pt$/;

export function fileName(kind: FileKind, worldSize: number, rank: number): string {
	return `${kind}_world_size_${worldSize}_rank_${rank}.pt`;
}

export const fsdpConfigName = 'fsdp_config.json';

/** The SFT trainer also saves the dataloader of each data-parallel rank. */
export const dataloaderFile = /^data_(\d+)\.pt$/;
