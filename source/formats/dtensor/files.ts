export type Kind = 'model' | 'optim' | 'extra_state';

export const rankFile = /^(model|optim|extra_state)_world_size_(\d+)_rank_(\d+)\.pt$/;

export const fileName = (kind: Kind, worldSize: number, rank: number): string => `${kind}_world_size_${worldSize}_rank_${rank}.pt`;

export const configName = 'fsdp_config.json';
