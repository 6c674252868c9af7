// The results that `ckptop metric` records. Each run has one file of JSON lines, which is only ever appended to.
import fs from 'node:fs/promises';
import path from 'node:path';
import * as v from 'valibot';
import {makeParent, parseRecord, runRecords, stateVersion, writeRecord} from './directory.js';

const lineSchema = v.object({
	/** The save's name in its run. */
	name: v.string(),
	/** Identifies the weights that were evaluated, since a trainer may write others under the same name. */
	weightsStamp: v.string(),
	metrics: v.record(v.string(), v.number()),
});

export type RecordedMetrics = v.InferOutput<typeof lineSchema>;

const fileOf = (realRoot: string): string => path.join(runRecords(realRoot), 'metrics.jsonl');

export async function recordMetrics(realRoot: string, recorded: RecordedMetrics): Promise<void> {
	await makeParent(fileOf(realRoot));
	// The leading line break ends a line that a full disk may have cut short.
	await fs.appendFile(fileOf(realRoot), `\n${JSON.stringify({version: stateVersion, ...recorded})}`);
	await writeRecord(path.join(runRecords(realRoot), 'run.json'), {path: realRoot});
}

/** The recorded metrics of one run. */
export class MetricLog {
	/** Reads the log, or returns `previous` if that is still up to date. */
	static async read(realRoot: string, previous?: MetricLog): Promise<MetricLog> {
		const stats = await fs.stat(fileOf(realRoot)).catch(() => undefined);
		const version = `${realRoot} ${stats?.size} ${stats?.mtimeMs}`;
		if (previous?.version === version) {
			return previous;
		}

		const text = stats ? await fs.readFile(fileOf(realRoot), 'utf8').catch(() => '') : '';
		return new MetricLog(version, text.split('\n').flatMap(line => parseLine(line) ?? []));
	}

	private readonly version: string;
	private readonly bySave = new Map<string, Record<string, number>>();

	private constructor(version: string, lines: RecordedMetrics[]) {
		this.version = version;
		for (const {name, weightsStamp, metrics} of lines) {
			this.bySave.set(`${name}/${weightsStamp}`, {...this.metricsOf(name, weightsStamp), ...metrics});
		}
	}

	/** The last value recorded for each metric of these weights. */
	metricsOf(name: string, weightsStamp: string | undefined): Record<string, number> | undefined {
		return this.bySave.size === 0 ? undefined : this.bySave.get(`${name}/${weightsStamp}`);
	}
}

function parseLine(line: string): RecordedMetrics | undefined {
	try {
		return parseRecord(line, lineSchema);
	} catch {
		return undefined;
	}
}
