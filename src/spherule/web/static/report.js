const data = JSON.parse(document.getElementById("data").textContent);
document.querySelector("main").textContent = data.clusters.map((item) => item.label).join("; ");
