const outlines = {
  overview: "M4 4h7v9H4zM15 4h5v5h-5zM15 13h5v7h-5zM4 17h7v3H4z",
  actors: "M4 3h6v5H4zM14 9h6v5h-6zM14 17h6v4h-6zM7 8v11h7M7 11.5h7",
  pipelines: "M3 12h4l3-8 4 16 3-8h4",
  video: "M3 6h13v12H3zM16 10.5l5-3v9l-5-3",
  fleet: "M12 21s-7-6-7-11a7 7 0 0 1 14 0c0 5-7 11-7 11zM12 8a2 2 0 1 0 0 4 2 2 0 0 0 0-4",
  load: "M5 19a9 9 0 1 1 14 0M12 14l4-5",
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1 1M18 18l1 1M5 19l1-1M18 6l1-1",
  moon: "M20 14.5A8.5 8.5 0 1 1 9.5 4 7 7 0 0 0 20 14.5z",
  chevron: "M9 6l6 6-6 6",
  close: "M6 6l12 12M18 6L6 18",
};

export function Icon({ name }: { name: keyof typeof outlines }) {
  return (
    <svg className="icon" viewBox="0 0 24 24" aria-hidden>
      <path d={outlines[name]} />
    </svg>
  );
}

export function Brand() {
  return (
    <div className="brand">
      <svg viewBox="0 0 24 24" aria-hidden>
        <circle cx="12" cy="6" r="5" />
        <circle cx="5" cy="18" r="5" opacity="0.7" />
        <circle cx="19" cy="18" r="5" opacity="0.45" />
      </svg>
      Troupe
    </div>
  );
}
