// Panning and zooming a canvas over the square from -1 to 1, by pointer, wheel and keyboard.

const MOST_ZOOM = 60;
const FILLED_SHARE = 0.94;
const DRAG_PIXELS = 4;
const PAN_KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOM_KEYS = { "+": 1.5, "=": 1.5, "-": 1 / 1.5, 0: 0 };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export class Camera {
  x = 0;
  y = 0;
  zoom = 1;
  width = 0;
  height = 0;

  /** `reach` is how far the drawing goes from the origin along each axis. */
  constructor(canvas, reach, { onMove, onHover, onTap }) {
    Object.assign(this, { canvas, reach, onMove });
    new ResizeObserver(([{ contentRect }]) => {
      [this.width, this.height] = [contentRect.width, contentRect.height];
      onMove();
    }).observe(canvas);
    this.#followPointer(onHover, onTap);
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      this.zoomBy(Math.exp(-event.deltaY / 400), event.offsetX, event.offsetY);
    });
    canvas.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey) return;
      if (event.key in PAN_KEYS) this.panBy(...PAN_KEYS[event.key].map((sign) => 60 * sign));
      else if (event.key in ZOOM_KEYS) this.zoomBy(ZOOM_KEYS[event.key]);
      else return;
      event.preventDefault();
    });
  }

  /** Pixels to a unit of the map. */
  get scale() {
    const fitting = Math.min(this.width / this.reach.x, this.height / this.reach.y) / 2;
    return fitting * FILLED_SHARE * this.zoom;
  }

  toScreen({ x, y }) {
    return [
      this.width / 2 + (x - this.x) * this.scale,
      this.height / 2 + (y - this.y) * this.scale,
    ];
  }

  toMap(left, top) {
    const x = this.x + (left - this.width / 2) / this.scale;
    return { x, y: this.y + (top - this.height / 2) / this.scale };
  }

  sees(point, margin) {
    const [left, top] = this.toScreen(point);
    return (
      left > -margin && left < this.width + margin && top > -margin && top < this.height + margin
    );
  }

  lookAt({ x, y }) {
    const slack = 1 - 1 / this.zoom ** 2;
    this.x = clamp(x, -this.reach.x * slack, this.reach.x * slack);
    this.y = clamp(y, -this.reach.y * slack, this.reach.y * slack);
    // Until the map is zoomed, a swipe across it scrolls the page.
    this.canvas.classList.toggle("zoomed", this.zoom > 1);
    this.onMove();
  }

  panBy(right, down) {
    this.lookAt({ x: this.x - right / this.scale, y: this.y - down / this.scale });
  }

  /** Zoom about the given pixel. A factor of 0 shows the whole map. */
  zoomBy(factor, left = this.width / 2, top = this.height / 2) {
    const held = this.toMap(left, top);
    this.zoom = clamp(this.zoom * factor, 1, MOST_ZOOM);
    const [movedLeft, movedTop] = this.toScreen(held);
    this.panBy(left - movedLeft, top - movedTop);
  }

  #followPointer(onHover, onTap) {
    let last = null;
    let travelled = 0;
    this.canvas.addEventListener("pointerdown", (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      [last, travelled] = [event, 0];
    });
    this.canvas.addEventListener("pointermove", (event) => {
      if (!event.buttons) return onHover(event.offsetX, event.offsetY);
      if (event.pointerId !== last?.pointerId) return;
      const step = [event.clientX - last.clientX, event.clientY - last.clientY];
      [last, travelled] = [event, travelled + Math.hypot(...step)];
      this.panBy(...step);
    });
    this.canvas.addEventListener("click", (event) => {
      if (travelled < DRAG_PIXELS) onTap(event.offsetX, event.offsetY);
    });
  }
}
