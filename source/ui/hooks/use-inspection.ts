import type {Save} from '../../runs/save.js';
import {type Inspection, inspectionSchema} from '../results.js';
import {type Answer, useCommand} from './use-command.js';

/** Reads a checkpoint's metadata in a child process, and again if its files change. */
export function useInspection(save: Save, flags: string[] = []): Answer<Inspection> {
	const version = save.metadata && save.fileSummary?.stamp;
	return useCommand({words: ['inspect', save.path, ...flags], schema: inspectionSchema}, version);
}
