import type {Row} from '../../runs/rows.js';
import type {Statistics} from '../../runs/ledger/records.js';
import {useAsync} from './use-async.js';
import {useServices} from './use-services.js';

/** The norm and extremes of each tensor, as the last verification stored them. */
export function useStatistics(row: Row | undefined): Statistics | undefined {
	const {readStatistics} = useServices();
	const key = row && JSON.stringify([row.save.path, row.status, row.save.fileSummary?.stamp]);
	return useAsync(key, async () => readStatistics(row!.save.path)).value;
}
