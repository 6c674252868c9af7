import {isDeepStrictEqual} from 'node:util';
import {Box, Text} from 'ink';
import {type ReactNode, memo} from 'react';
import {formatSize, plural} from '../../core/text.js';
import type {RunSnapshot, WatchSnapshot} from '../../watch/snapshot.js';
import {useLayout} from '../hooks/layout.js';
import {useNow, useSnapshot} from '../hooks/snapshot.js';
import {type TextStyle, styles} from '../theme.js';
import {Gauge} from './bars.js';

/** `texts` run from the fullest wording to the shortest. A reading without a fraction has no gauge. */
type Reading = {label: string; fraction?: number; style?: TextStyle; texts: [string, string, string, string]};

const gibibyte = 2 ** 30;
const day = 86_400_000;
const tenMinutes = 600_000;

// Each choice of wording, with the widths of gauge that are tried with it.
const variants = [[24, 14, 8, 6], [12, 8, 5], [5, 0], [0]]
	.flatMap((widths, wording) => widths.map(gaugeWidth => ({wording, gaugeWidth, gap: gaugeWidth > 6 ? 4 : 2})));

/** Memory and disk. Bar and number both show what is free. For a bucket, its size and traffic replace the disk. */
export const ResourceGauges = memo(({run}: {run: RunSnapshot | undefined}): ReactNode => {
	const width = useLayout().width - 2;
	const now = useNow();
	const memory = useSnapshot(snapshot => memoryReading(snapshot.memory), isDeepStrictEqual);
	const traffic = useSnapshot(snapshot => snapshot.traffic, isDeepStrictEqual);
	const storage = traffic ? bucketReading(run?.bytes ?? 0, traffic) : run?.disk && diskReading(run.disk, now);
	const readings = storage ? [memory, storage] : [memory];

	const {wording, gaugeWidth, gap} = variants.find(variant => {
		const widths = readings.map(reading => widthOf(reading, variant));
		return widths.reduce((sum, each) => sum + each + variant.gap, -variant.gap) <= width;
	}) ?? variants.at(-1)!;

	return (
		<Box height={1} flexShrink={0} paddingX={1} columnGap={gap}>
			{readings.map(({label, fraction, style, texts}) => (
				<Box key={label} columnGap={1}>
					<Text dimColor>{label}</Text>
					{fraction !== undefined && gaugeWidth > 0 && (
						<Gauge fraction={fraction} width={gaugeWidth} style={style}/>
					)}
					<Text wrap='truncate'>{texts[wording]}</Text>
				</Box>
			))}
		</Box>
	);
});

function widthOf({label, fraction, texts}: Reading, {wording, gaugeWidth}: typeof variants[number]): number {
	const hasGauge = fraction !== undefined && gaugeWidth > 0;
	return `${label} ${texts[wording]}`.length + (hasGauge ? gaugeWidth + 1 : 0);
}

function memoryReading({available, hostAvailable, total, floor}: WatchSnapshot['memory']): Reading {
	const free = `${roughSize(available)} free`;
	const limit = available < hostAvailable ? ' in the cgroup' : ` of ${roughSize(total)}`;
	const isLow = hostAvailable < floor || available < 0.05 * total;
	return {
		label: 'RAM',
		fraction: Math.round(24 * available / total) / 24,
		style: isLow ? styles.bad : styles.accent,
		texts: [free + limit, free, free, free],
	};
}

function diskReading({free, total, saves, fullAt, isRotating}: NonNullable<RunSnapshot['disk']>, now: number): Reading {
	const size = `${roughSize(free)} free`;
	const room = (words: string): string =>
		saves === undefined || saves > 999 ? size : `${size}${words} ${plural(saves, 'save')}`;
	const forecast = isRotating ? ', rotating' : describeForecast(fullAt, now);
	const warning = saves === 0 ? styles.bad : styles.caution;
	return {
		label: 'disk',
		fraction: free / total,
		style: saves === undefined || saves > 2 ? styles.accent : warning,
		texts: [room(', room for') + forecast, room(':') + forecast, room(':'), size],
	};
}

function bucketReading(runBytes: number, {requests, bytes}: NonNullable<WatchSnapshot['traffic']>): Reading {
	const size = formatSize(runBytes);
	const full = `${size} · ${plural(requests, 'request')} · ${formatSize(bytes)} downloaded`;
	return {label: 'bucket', texts: [full, full, `${size} · ↓ ${formatSize(bytes)}`, `↓ ${formatSize(bytes)}`]};
}

// Coarse, so that the screen is not redrawn for every megabyte.
export function roughSize(bytes: number): string {
	const gibibytes = bytes / gibibyte;
	if (gibibytes < 1) {
		return formatSize(Math.round(gibibytes * 64) * (gibibyte / 64));
	}

	return gibibytes < 1000 ? `${Number(gibibytes.toFixed(gibibytes < 10 ? 1 : 0))} GiB` : formatSize(bytes);
}

function describeForecast(fullAt: number | undefined, now: number): string {
	if (fullAt === undefined || fullAt - now >= 100 * day) {
		return '';
	}

	if (fullAt - now >= 0.9 * day) {
		return `, full in ${plural(Math.round((fullAt - now) / day), 'day')}`;
	}

	const time = new Date(Math.ceil(fullAt / tenMinutes) * tenMinutes);
	return `, full at ${time.toTimeString().slice(0, 5)}`;
}
