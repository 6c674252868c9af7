import type {StoredFile} from '../../../core/file-table.js';
import type {Control} from '../../../engine/control.js';
import {tensorOfFile} from '../../../engine/plan.js';
import {digestsOf} from '../../../models/examine/inspect.js';

/** The SHA-256 of each file. */
export async function digestFiles(files: StoredFile[], control: Control): Promise<string[]> {
	return digestsOf(files.map(file => tensorOfFile(file)), control);
}
