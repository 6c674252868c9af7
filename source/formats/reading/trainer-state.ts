// Reads trainer_state.json, in which the transformers Trainer keeps its step and its log.

export const trainerState = 'trainer_state.json';

export const isTrainerName = (name: string): boolean => /^(?:tmp-)?checkpoint-\d+$/.test(name);
